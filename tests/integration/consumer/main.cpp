#include <cstdio>

#include "trainer.hpp"

int main() {
  const bool learned = learns();
  std::printf("trainkern %d.%d.%d %s\n", TRAINKERN_VERSION_MAJOR, TRAINKERN_VERSION_MINOR, TRAINKERN_VERSION_PATCH,
              learned ? "learns" : "does not learn");
  return learned ? 0 : 1;
}
