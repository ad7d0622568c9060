# add_refusal(name message flags...): refusals.cpp, which compiles as it is, must fail with these flags and say why.
function(add_refusal name message)
  add_library(refusal_${name} OBJECT refusals.cpp)
  target_compile_options(refusal_${name} PRIVATE ${ARGN})
  set_target_properties(refusal_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_build_test(Refused.${name} refusal_${name})
  set_tests_properties(Refused.${name} PROPERTIES PASS_REGULAR_EXPRESSION "error[^\n]*${message}")
endfunction()

add_library(refusal_control OBJECT refusals.cpp)
add_build_test(Refused.NothingThatIsRight refusal_control)

add_refusal(ColumnMajorMatrix "keep one sample per column and pass m.transpose" -DCOLUMN_MAJOR)
add_refusal(ViewOfATemporary "(no matching|deleted)[^\n]*MatrixView" -DTEMPORARY_VIEW)
add_refusal(TemporaryOutput "name it first" -DTEMPORARY_OUTPUT)
add_refusal(ConstOutput "is const but must be written" -DCONST_OUTPUT)
add_refusal(CopyOfASeedGenerator "deleted[^\n]*SeedGenerator" -DCOPIED_SEEDS)
add_refusal(LayerWithoutItsGenerator "A layer takes a SeedGenerator" -DNO_GENERATOR)
add_refusal(LayersWithOneGenerator "fork or std::move a generator" -DSHARED_GENERATOR)
add_refusal(FastMath "without -ffast-math" -ffast-math)
add_refusal(FiniteMath "without -ffast-math" -ffinite-math-only)

# A field of the wrong type gives one error, which names the field and both types. One compilation has all the cases.
add_library(mistyped OBJECT mistyped.cpp)
set_target_properties(mistyped PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_test(NAME Refused.FieldsOfTheWrongType
  COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DCONFIG=$<CONFIG> -P ${CMAKE_CURRENT_LIST_DIR}/mistyped.cmake)
set_tests_properties(Refused.FieldsOfTheWrongType PROPERTIES RESOURCE_LOCK build_tree)
