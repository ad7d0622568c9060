include(${CMAKE_CURRENT_LIST_DIR}/program.cmake)

# Bytes that are no text stand among the words.
string(ASCII 1 27 200 255 noise)
set(line "the quick brown fox ${noise} jumps\n")
set(last_line "--- sample ---\n[ -~\n]*\nvalidation loss: ([0-9]+\\.[0-9][0-9][0-9]) nats/char")
string(REPEAT "${line}" 11 text)
file(WRITE ${folder}/text "${text}")
expect_trainer("${last_line}" --text text)

if(SLOW)
  message(STATUS "skipped in this slow build: learning over several batches")
else()
  # Counting letters alone gives 2.9 nats.
  string(REPEAT "${line}" 250 text)
  file(WRITE ${folder}/long "${text}")
  expect_output("${last_line}\n$" --text long)
  expect(${found} LESS 2)

  string(REPEAT "a" 321 least)
  file(WRITE ${folder}/least ${least})
  expect_output("validation loss: 0.000 nats/char\n$" --text least --epochs 1)
endif()

file(WRITE ${folder}/empty "")
file(WRITE ${folder}/short "Too short.")
expect_refusal("cannot open missing" --text missing)
expect_refusal("cannot read \\." --text .)
expect_refusal("empty is empty" --text empty)
expect_refusal("short is too short: it has 10 bytes, and training needs 321" --text short)
