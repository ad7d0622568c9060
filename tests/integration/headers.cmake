file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include
  ${PROJECT_SOURCE_DIR}/include/trainkern/*.hpp)
foreach(header IN LISTS headers)
  cmake_path(GET header STEM name)
  add_source_test(HeaderAlone.${name} "#include <${header}>\n")
endforeach()

add_test(NAME IncludesPointOneWay
  COMMAND ${CMAKE_COMMAND} -DLIBRARY=${PROJECT_SOURCE_DIR}/include/trainkern -P ${CMAKE_CURRENT_LIST_DIR}/layering.cmake)

# Without optimisation, each function that the compiler had to instantiate leaves a symbol.
add_library(only_dropout OBJECT only_dropout.cpp)
add_build_test(OnlyWhatIsCalled.Builds only_dropout)
add_test(NAME OnlyWhatIsCalled.IsCompiled COMMAND ${CMAKE_NM} -C $<TARGET_OBJECTS:only_dropout>)
set_tests_properties(OnlyWhatIsCalled.IsCompiled PROPERTIES
  FIXTURES_REQUIRED only_dropout
  PASS_REGULAR_EXPRESSION "trainkern::detail::portable::"
  FAIL_REGULAR_EXPRESSION "Lstm|Gru|Adam|Embedding|Module|Product|::portable::[a-z_]*<(double|Eigen::half|Eigen::bfloat16)")
