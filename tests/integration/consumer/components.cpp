// Needs the flags and the libraries that trainkern::openmp brings.

#include <trainkern/openmp.hpp>

int main() {
  int done[2] = {};
  trainkern::OpenMpExecutor(2).run(2, [&](trainkern::Index i) { done[i] = 1; });
  return done[0] + done[1] == 2 ? 0 : 1;
}
