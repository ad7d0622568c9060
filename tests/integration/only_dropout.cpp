// Includes everything, and calls one kernel on one scalar type.

#include <trainkern/trainkern.hpp>

void drop(trainkern::MatrixView<float> x, trainkern::RandomKey key) {
  trainkern::dropout(x, x, {.rate = 0.1, .key = key});
}
