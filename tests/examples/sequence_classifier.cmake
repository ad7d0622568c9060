include(${CMAKE_CURRENT_LIST_DIR}/program.cmake)

# Guessing gives 0.25, and a model that is blind to order 0.75.
expect_output("test accuracy: ([0-9.]+)\n$" --updates 150)
expect(${found} GREATER 0.9)
expect_refusal("unknown flag 'extra'" extra)
