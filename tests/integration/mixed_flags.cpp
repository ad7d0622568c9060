#include "mixed_flags.hpp"

namespace {

bool learns(const Side& maker, const Side& other) {
  Trainer* trainer = maker.make();
  const float first = maker.step(*trainer);
  float last = first;
  for (int step = 0; step < 40; ++step) last = (step % 2 == 0 ? other : maker).step(*trainer);
  other.destroy(trainer);
  return last < first / 4;
}

}  // namespace

int main() { return learns(narrow, wide) && learns(wide, narrow) ? 0 : 1; }
