# Runs the example PROGRAM, called NAME, as a user would, in a folder of its own, or in FOLDER.
cmake_minimum_required(VERSION 3.22)

if(NOT FOLDER)
  set(FOLDER ${NAME})
endif()
set(folder ${CMAKE_CURRENT_BINARY_DIR}/${FOLDER})
file(REMOVE_RECURSE ${folder})
file(MAKE_DIRECTORY ${folder})

macro(run)
  execute_process(COMMAND ${PROGRAM} ${ARGN} WORKING_DIRECTORY ${folder}
    RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE errors)
  set(report "${NAME} ${ARGN} ended with ${status}:\n${output}${errors}")
endmacro()

# expect_output(pattern flags...): it succeeds. `found` becomes the pattern's first group.
function(expect_output pattern)
  run(${ARGN})
  if(NOT status EQUAL 0 OR NOT output MATCHES "${pattern}")
    message(FATAL_ERROR "expected '${pattern}', but ${report}")
  endif()
  set(found "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

# expect_refusal(pattern flags...): it fails with one line.
function(expect_refusal pattern)
  run(${ARGN})
  if(NOT status EQUAL 1 OR NOT errors MATCHES "^${NAME}: [^\n]*${pattern}[^\n]*\n$")
    message(FATAL_ERROR "expected one line with '${pattern}', but ${report}")
  endif()
endfunction()

# expect(condition...), as in if().
function(expect)
  if(NOT (${ARGN}))
    message(FATAL_ERROR "expected ${ARGN}")
  endif()
endfunction()

function(expect_file name pattern)
  file(READ ${folder}/${name} text)
  if(NOT text MATCHES "${pattern}")
    message(FATAL_ERROR "expected '${pattern}' in ${name}, but it has:\n${text}")
  endif()
endfunction()

function(expect_same_bytes one other)
  file(SHA256 ${folder}/${one} of_one)
  file(SHA256 ${folder}/${other} of_other)
  if(NOT of_one STREQUAL of_other)
    message(FATAL_ERROR "expected the same bytes in ${one} and ${other}")
  endif()
endfunction()

# What all trainers promise, given the pattern of their last line and the flags that name their data. Leaves the
# result of two epochs in `found`, and their checkpoint in `whole`.
function(expect_trainer last_line)
  expect_output("--epochs N.*--seed N.*--threads N.*--save FILE.*--resume FILE" --help)
  expect_refusal("unknown flag '--epoch'" --epoch 1)
  expect_refusal("--epochs is '0', but must be a whole number from 1" --epochs 0)
  expect_refusal("--seed is '-1'" --seed=-1)
  expect_refusal("--seed is '0x10'" --seed 0x10)
  expect_refusal("--threads: 1 required" --threads)
  expect_refusal("--save: needs a value" --save --epochs=1)
  list(GET ARGN 1 data)
  file(CREATE_LINK ${data} ${folder}/link SYMBOLIC)
  file(SHA256 ${folder}/${data} data_before)
  foreach(name IN ITEMS ${data} ./${data} link)
    expect_refusal("it holds the data" ${ARGN} --save ${name})
  endforeach()
  expect_refusal("it holds something else" ${ARGN} --loss-csv ${data})
  file(SHA256 ${folder}/${data} data_after)
  expect(${data_after} STREQUAL ${data_before})
  expect_refusal("cannot save to nowhere/file" ${ARGN} --save nowhere/file)
  expect_refusal("missing" ${ARGN} --resume missing)
  expect_refusal("cannot write the losses to nowhere/file: No such" ${ARGN} --loss-csv nowhere/file)
  expect_refusal("--save names that file too" ${ARGN} --loss-csv both --save ./both)

  expect_output("epoch 2/2 100% [^\n]*/s [^\n]* left\n.*${last_line}\n$" ${ARGN} --epochs 2 --seed 7 --save whole
    --loss-csv whole.csv)
  set(result ${found})
  expect_file(whole.csv "^step,epoch,samples,loss\n1,1,[0-9]+,[0-9.]+\n(.*\n)?[0-9]+,2,[0-9]+,[0-9.]+\n$")

  # Stopped, and resumed on other threads, it ends with the same bits. A new run starts its losses anew, and a
  # resumed one drops the rows that came after the checkpoint.
  file(COPY_FILE ${folder}/whole.csv ${folder}/halves.csv)
  expect_output("${last_line}\n$" ${ARGN} --epochs 9 --epochs=2 --seed 007 --save halves --stop-after 1 --threads 1
    --loss-csv halves.csv)
  file(APPEND ${folder}/halves.csv "999,2,1,0.5\n1")
  expect(NOT ${found} EQUAL ${result})
  expect_output("^[^%]*\nepoch 2/2.*${last_line}\n$" ${ARGN} --resume halves --save halves --threads 3
    --loss-csv halves.csv)
  expect(${found} EQUAL ${result})
  expect_same_bytes(whole halves)
  expect_same_bytes(whole.csv halves.csv)

  expect_refusal("was trained with --seed 7" ${ARGN} --resume whole --seed 8)
  expect_refusal("has had 2 epochs" ${ARGN} --resume whole --epochs 1)
  expect_refusal("was not saved by a run on this data" --resume whole)  # so it has found its default data
  set(found ${result} PARENT_SCOPE)
endfunction()
