#include "consumer/trainer.hpp"
#include "mixed_flags.hpp"

const Side SIDE{.make = [] { return new Trainer; },
                .step = [](Trainer& trainer) { return trainer.step(); },
                .destroy = [](Trainer* trainer) { delete trainer; }};
