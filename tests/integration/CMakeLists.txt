# The tests that run the compiler or CMake. Their programs stay out of the ordinary build.

if(CMAKE_CROSSCOMPILING OR NOT PROJECT_IS_TOP_LEVEL OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  return()
endif()

# What is checked here needs no speed, and without inlining the linker has the most chances to go wrong.
add_compile_options(-O0)
link_libraries(trainkern::trainkern)
set_property(DIRECTORY PROPERTY LABELS integration)
set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL ON)

# add_build_test(name target): passes if the target builds. One build at a time may use the tree.
function(add_build_test name target)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --config $<CONFIG> --target ${target})
  set_tests_properties(${name} PROPERTIES RESOURCE_LOCK build_tree FIXTURES_SETUP ${target})
endfunction()

# add_run_test(name target): builds the target, and passes if it runs.
function(add_run_test name target)
  add_build_test(${name}.Builds ${target})
  add_test(NAME ${name}.Runs COMMAND ${target})
  set_tests_properties(${name}.Runs PROPERTIES FIXTURES_REQUIRED ${target})
endfunction()

# Links the components whose headers `source` includes; for the GPU's, the test bed. Sets `missing` to those that were not found.
function(link_components target source)
  set(missing "")
  foreach(component IN ITEMS openmp checkpoint mpi)
    if(NOT source MATCHES "trainkern/${component}[.]hpp")
      continue()
    elseif(TARGET trainkern::${component})
      target_link_libraries(${target} PRIVATE trainkern::${component})
    else()
      list(APPEND missing ${component})
    endif()
  endforeach()
  if(source MATCHES "trainkern/cuda[.]hpp" AND TARGET cuda_bed)
    target_link_libraries(${target} PRIVATE cuda_bed)
  elseif(source MATCHES "trainkern/cuda[.]hpp")
    list(APPEND missing "test bed")
  endif()
  set(missing ${missing} PARENT_SCOPE)
endfunction()

# add_file_test(name path): the file must compile, and run if it has a main.
function(add_file_test name path)
  string(MAKE_C_IDENTIFIER ${name} target)
  file(READ ${path} source)
  if(source MATCHES "int main[(]")
    add_executable(${target} ${path})
  else()
    add_library(${target} OBJECT ${path})
    target_compile_options(${target} PRIVATE -fsyntax-only)
  endif()
  link_components(${target} "${source}")
  if(missing)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: no ${missing}")
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "skipped")
  elseif(source MATCHES "int main[(]")
    add_run_test(${name} ${target})
    # A program with MPI runs as a single rank, without Open MPI's daemon or its network.
    set(alone OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self)
    set_tests_properties(${name}.Runs PROPERTIES
      ENVIRONMENT "${alone};OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
  else()
    add_build_test(${name} ${target})
  endif()
endfunction()

# add_source_test(name source): the same for a text.
function(add_source_test name source)
  string(MAKE_C_IDENTIFIER ${name} target)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/generated/${target}.cpp)
  file(CONFIGURE OUTPUT ${path} CONTENT "@source@" @ONLY)
  add_file_test(${name} ${path})
endfunction()

include(headers.cmake)
include(docs.cmake)
include(flags.cmake)
include(refusals.cmake)
include(races.cmake)

foreach(way IN ITEMS find_package precompiled cpack fetch_content add_subdirectory pkg_config include_path examples
                     cuda missing_dependencies tutorial_from_package tutorial_from_git)
  add_test(NAME WayIn.${way} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/way-in ${way})
  set_tests_properties(WayIn.${way} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT
    "CMAKE=${CMAKE_COMMAND};CXX=${CMAKE_CXX_COMPILER};Eigen3_DIR=${Eigen3_DIR};VERSION=${PROJECT_VERSION}")
endforeach()
