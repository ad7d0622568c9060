// Prints the instruction set that the library chooses, for the tests on emulated CPUs.

#include <iostream>
#include <trainkern/core/isa.hpp>

int main() { std::cout << trainkern::detail::name_of(trainkern::best_isa()) << '\n'; }
