// Wrote the chain beside this file, with the first code that had incremental saves, and `whole`, an ordinary save of
// the same state. Later releases must open the one as the other.

#include <string>
#include <trainkern/checkpoint.hpp>

#include "../streaming.hpp"

int main() {
  trainkern::test::Streaming model(1);
  trainkern::Adam adam(model);
  for (int link = 0; link < 3; ++link) {
    model.train(adam);
    model.train(adam);
    save("chain", model, &adam, {.metadata = {{"link", std::to_string(link)}}, .incremental = true});
  }
  save("whole", model, &adam);
}
