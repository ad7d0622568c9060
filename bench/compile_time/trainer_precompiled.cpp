// The same program, for a target that links trainkern::precompiled.

#include "trainer.cpp"
