#include <trainkern/version.hpp>

int main() {
  return TRAINKERN_VERSION_MAJOR == 1 &&
                 TRAINKERN_VERSION >= 10000 + 100 * TRAINKERN_VERSION_MINOR + TRAINKERN_VERSION_PATCH
             ? 0
             : 1;
}
