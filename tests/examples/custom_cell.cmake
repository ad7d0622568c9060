include(${CMAKE_CURRENT_LIST_DIR}/program.cmake)

# The program fails by itself if a gradient is not its central difference.
expect_output("the gradients agree.*test loss: ([0-9.]+) nats" --updates 60)
expect(${found} LESS 0.3)
expect_refusal("--updates is 'many'" --updates many)
