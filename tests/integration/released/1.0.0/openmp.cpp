#include <trainkern/openmp.hpp>

#include "own_names.hpp"

// All that the header gave.
namespace given {
using trainkern::Compute, trainkern::Context, trainkern::Error, trainkern::Executor, trainkern::Index, trainkern::Isa,
    trainkern::Matrix, trainkern::OpenMpExecutor, trainkern::TaskRef, trainkern::Workspace, trainkern::best_isa,
    trainkern::supported;
}

int main() {
  OpenMpExecutor threads(2);
  const Context context{&threads, best_isa(), nullptr};
  int done[2] = {};
  context.executor->run(2, [&](Index i) { done[i] = 1; });
  return done[0] + done[1] == 2 ? 0 : 1;
}
