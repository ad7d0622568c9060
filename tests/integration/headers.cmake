# Each public header compiles alone.
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/trainkern/*.hpp)
foreach(header IN LISTS headers)
  cmake_path(GET header STEM name)
  add_source_test(Header.${name} "#include <trainkern/${name}.hpp>\n")
endforeach()

set(layering -P ${CMAKE_CURRENT_LIST_DIR}/layering.cmake)
add_test(NAME IncludesPointOneWay COMMAND ${CMAKE_COMMAND} -DLIBRARY=${PROJECT_SOURCE_DIR}/include/trainkern ${layering})
set(upside_down ${CMAKE_CURRENT_BINARY_DIR}/upside_down)
file(WRITE ${upside_down}/tracking/holder.hpp "#include \"trainkern/module/module.hpp\"\n")
add_test(NAME IncludesPointOneWay.OrTheCheckFails COMMAND ${CMAKE_COMMAND} -DLIBRARY=${upside_down} ${layering})
set_tests_properties(IncludesPointOneWay.OrTheCheckFails PROPERTIES PASS_REGULAR_EXPRESSION "may not use module")

# Without optimisation, each function that the compiler had to instantiate leaves a symbol.
add_library(only_dropout OBJECT only_dropout.cpp)
add_build_test(OnlyWhatIsCalled.Builds only_dropout)
add_test(NAME OnlyWhatIsCalled.IsCompiled COMMAND ${CMAKE_NM} -C $<TARGET_OBJECTS:only_dropout>)
set_tests_properties(OnlyWhatIsCalled.IsCompiled PROPERTIES
  FIXTURES_REQUIRED only_dropout
  PASS_REGULAR_EXPRESSION "trainkern::detail::portable::"
  FAIL_REGULAR_EXPRESSION "Lstm|Gru|Adam|Embedding|Module|Product|::portable::[a-z_]*<(double|Eigen::half|Eigen::bfloat16)")

# A program that links the precompiled library compiles no kernel of its own.
add_library(only_calls OBJECT ${PROJECT_SOURCE_DIR}/bench/compile_time/trainer.cpp)
target_compile_definitions(only_calls PRIVATE $<TARGET_PROPERTY:trainkern::precompiled,INTERFACE_COMPILE_DEFINITIONS>)
set_target_properties(only_calls PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_build_test(Precompiled.Builds only_calls)
add_test(NAME Precompiled.LeavesOnlyTheCalls COMMAND ${CMAKE_NM} -C $<TARGET_OBJECTS:only_calls>)
set_tests_properties(Precompiled.LeavesOnlyTheCalls PROPERTIES
  FIXTURES_REQUIRED only_calls
  PASS_REGULAR_EXPRESSION " U trainkern::RecurrentLayer<"
  FAIL_REGULAR_EXPRESSION "trainkern::detail::(portable|neon|avx2|avx512)::")
