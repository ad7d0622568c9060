include(${CMAKE_CURRENT_LIST_DIR}/program.cmake)

# Bytes that are no text stand among the words. Counting letters alone gives 2.9 nats.
string(ASCII 1 27 200 255 noise)
string(REPEAT "the quick brown fox ${noise} jumps\n" 250 text)
file(WRITE ${folder}/text "${text}")
expect_trainer("--- sample ---\n[ -~\n]*\nvalidation loss: ([0-9]+\\.[0-9][0-9][0-9]) nats/char" --text text)
expect(${found} LESS 2)

file(WRITE ${folder}/empty "")
file(WRITE ${folder}/short "Too short.")
expect_refusal("cannot open missing" --text missing)
expect_refusal("cannot read \\." --text .)
expect_refusal("empty is empty" --text empty)
expect_refusal("short is too short: it has 10 bytes, and training needs 321" --text short)

string(REPEAT "a" 321 least)
file(WRITE ${folder}/least ${least})
expect_output("validation loss: 0.000 nats/char\n$" --text least --epochs 1)
