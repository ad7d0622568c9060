include(${CMAKE_CURRENT_LIST_DIR}/program.cmake)
set(last_line "test RMSE: ([0-9]+\\.[0-9][0-9][0-9][0-9])")

set(clean "userId,movieId,rating\n")
set(typed "Our survey\r\n\r\nITEM\tStars\tUser\r\n")
foreach(i RANGE 1499)
  math(EXPR user "${i} % 31")
  math(EXPR item "${i} * 7 % 43")
  math(EXPR stars "${user} % 3 + ${item} % 2")
  string(APPEND clean "${user},${item},${stars}.5\n")
  string(APPEND typed "\"film ${item}\"\t${stars},5\tperson ${user}\r\n")
endforeach()
file(WRITE ${folder}/clean.csv "${clean}")
file(WRITE ${folder}/typed.tsv "${typed}")

expect_trainer("${last_line}" --ratings clean.csv)
expect_output("test RMSE: ${found}\n$" --ratings typed.tsv --epochs 2 --seed 7)

# On the generated ratings the mean gives 0.9, and biases alone 0.55.
expect_output("${last_line}\n$" --epochs 4)
expect(${found} LESS 0.5)

file(WRITE ${folder}/broken.csv "${clean}1,2,three\n")
file(WRITE ${folder}/short.csv "1,2,3\n")
expect_refusal("cannot open missing.csv" --ratings missing.csv)
expect_refusal("broken.csv: line 1502: the rating 'three' is not" --ratings broken.csv)
expect_refusal("short.csv is too short" --ratings short.csv)
