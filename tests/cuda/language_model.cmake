# The GPU's language model against CPU_PROGRAM. It draws the same masks, so only rounding parts them.
include(${CMAKE_CURRENT_LIST_DIR}/../examples/program.cmake)

# An epoch has a full batch and a short one, so the second epoch starts with a graph.
string(REPEAT "the quick brown fox jumps\n" 91 text)
file(WRITE ${folder}/text "${text}")
set(flags --text text --epochs 2 --seed 3)
set(gpu_program ${PROGRAM})

# Leaves in `found` the mean loss of the second epoch, in ten-thousandths, and then the validation loss, in thousandths.
function(train_with PROGRAM)
  expect_output("epoch 2/2 100%  loss ([0-9.]+ .*validation loss: [0-9.]+)" ${flags} ${ARGN})
  string(REGEX REPLACE " .*: " ";" losses "${found}")
  string(REPLACE "." "" losses "${losses}")
  set(found ${losses} PARENT_SCOPE)
endfunction()

function(expect_the_losses_of_the_cpu)
  foreach(loss on_cpu IN ZIP_LISTS found expected)
    math(EXPR difference "${loss} - ${on_cpu}")
    expect(${difference} GREATER_EQUAL -2 AND ${difference} LESS_EQUAL 2)
  endforeach()
endfunction()

expect_refusal("--words, --bf16 or --cell needs the CPU's" ${flags} --bf16)
expect_output("epoch 1/2" ${flags} --stop-after 1 --save from_gpu)

train_with(${CPU_PROGRAM})
set(expected ${found})
train_with(${CPU_PROGRAM} --resume from_gpu)
expect_the_losses_of_the_cpu()

train_with(${gpu_program})
expect_the_losses_of_the_cpu()

set(PROGRAM ${CPU_PROGRAM})
expect_output("epoch 1/2" ${flags} --stop-after 1 --save from_cpu)
train_with(${gpu_program} --resume from_cpu)
expect_the_losses_of_the_cpu()
