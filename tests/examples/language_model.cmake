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

# Words: the line has six, and a guess among them a perplexity of 6.
set(last_line "--- sample ---\n[ -~\n]*\nvalidation perplexity: ([0-9]+\\.[0-9])")
string(REPEAT "The quick, brown fox\n" 100 text)
file(WRITE ${folder}/words "${text}")
expect_output("600 words, 7 distinct.*${last_line}\n$" --words --text words --save words.whole)
expect_output("${last_line}\n$" --words --text words --save words.halves --stop-after 1)
expect_output("${last_line}\n$" --text words --resume words.halves --save words.halves)
expect_same_bytes(words.whole words.halves)
expect_refusal("was trained with no --words" --words --text text --resume whole)
expect_refusal("short is too short: it has 3 words" --words --text short)

string(ASCII 239 187 191 byte_order_mark)
string(ASCII 194 160 no_break_space)
string(REPEAT "the  QUICK${no_break_space}, brown\tfox\r\n" 100 text)
file(WRITE ${folder}/untidy "${byte_order_mark}${text}")
set(tidy_result ${found})
expect_output("600 words, 7 distinct.*${last_line}\n$" --words --text untidy)
expect(${found} EQUAL ${tidy_result})

if(NOT SLOW)
  expect_output("${last_line}\n$" --words --text words --epochs 20)
  expect(${found} LESS 1.5)
endif()
