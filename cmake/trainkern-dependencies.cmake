# Shared by the source tree and the installed package, so that both offer the same targets.

# Sets `problem` to the reason why there is no usable Eigen3::Eigen, or to nothing.
function(trainkern_find_eigen problem)
  set(${problem} "" PARENT_SCOPE)
  if(TARGET Eigen3::Eigen)
    return()
  endif()
  # Eigen 5 refuses a request for 3.4, so the version is checked afterwards.
  find_package(Eigen3 QUIET NO_MODULE)
  set(need "trainkern needs Eigen 3.4 or later")
  if(NOT Eigen3_FOUND)
    set(${problem} "${need}: install it (libeigen3-dev on Debian and Ubuntu), or set Eigen3_DIR" PARENT_SCOPE)
  elseif(Eigen3_VERSION VERSION_LESS 3.4)
    set(${problem} "${need}, but ${Eigen3_DIR} has ${Eigen3_VERSION}" PARENT_SCOPE)
  endif()
endfunction()

# Some systems keep std::thread in a library of its own. CMake can look for that only where C or C++ is enabled, so it
# is not exported, and each project that uses the installed package looks again.
function(trainkern_link_threads target)
  if(CMAKE_C_COMPILER_LOADED OR CMAKE_CXX_COMPILER_LOADED)
    find_package(Threads QUIET)
  endif()
  if(TARGET Threads::Threads)
    target_link_libraries(${target} INTERFACE $<BUILD_INTERFACE:Threads::Threads>)
  endif()
endfunction()

# Defines trainkern::precompiled. It is built with the flags of the project at hand, and only if something links it.
function(trainkern_define_precompiled)
  if(TARGET trainkern::precompiled OR NOT CMAKE_CXX_COMPILER_LOADED)
    return()
  endif()
  add_library(trainkern_precompiled STATIC EXCLUDE_FROM_ALL ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/precompiled.cpp)
  add_library(trainkern::precompiled ALIAS trainkern_precompiled)
  target_link_libraries(trainkern_precompiled PUBLIC trainkern::trainkern)
  target_compile_definitions(trainkern_precompiled INTERFACE TRAINKERN_DETAIL_LINKS_PRECOMPILED)
  set_target_properties(trainkern_precompiled PROPERTIES POSITION_INDEPENDENT_CODE ON)
  # MinGW's GCC trusts an inline function to spare the registers that its own copy spares. The linker may keep
  # another copy, from a file with other flags.
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    target_compile_options(trainkern_precompiled PRIVATE -fno-ipa-ra)
  endif()
endfunction()

# trainkern_find_component(name [GLOBAL]): defines trainkern::<name> if what it depends on is found.
# Sets trainkern_<name>_NEEDS to the name of that package.
function(trainkern_find_component name)
  if(name STREQUAL "precompiled")
    trainkern_define_precompiled()
    set(trainkern_precompiled_NEEDS "the language CXX" PARENT_SCOPE)
    return()
  elseif(name STREQUAL "openmp")
    set(package OpenMP COMPONENTS CXX)
    set(dependency OpenMP::OpenMP_CXX)
  elseif(name STREQUAL "checkpoint")
    set(package nlohmann_json 3)
    set(dependency nlohmann_json::nlohmann_json)
  elseif(name STREQUAL "mpi")
    set(package MPI COMPONENTS CXX)
    set(dependency MPI::MPI_CXX)
  elseif(name STREQUAL "cuda")
    set(package CUDAToolkit 12)
    set(dependency CUDA::cublas)
  else()
    return()
  endif()
  list(GET package 0 package_name)
  set(trainkern_${name}_NEEDS ${package_name} PARENT_SCOPE)

  # FindMPI leaves its target behind even where it has found nothing.
  if(NOT TARGET ${dependency} OR name STREQUAL "mpi")
    find_package(${package} QUIET)
    if(NOT ${package_name}_FOUND)
      return()
    endif()
  endif()
  if(TARGET ${dependency} AND NOT TARGET trainkern::${name})
    add_library(trainkern::${name} INTERFACE IMPORTED ${ARGN})
    target_link_libraries(trainkern::${name} INTERFACE trainkern::trainkern ${dependency})
    if(name STREQUAL "openmp")  # its target has flags for C++ files alone
      separate_arguments(flags NATIVE_COMMAND "${OpenMP_CXX_FLAGS}")
      # nvcc may use GCC where the C++ compiler is Clang. GCC cannot name a runtime, but its code runs on Clang's.
      list(TRANSFORM flags REPLACE "^-fopenmp=.*" -fopenmp)
      list(TRANSFORM flags PREPEND -Xcompiler=)
      target_compile_options(trainkern::openmp INTERFACE "$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:${flags}>")
    elseif(name STREQUAL "cuda" AND CMAKE_VERSION VERSION_LESS 3.25.2)  # it does not know nvcc's flag
      target_compile_options(trainkern::cuda INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
    elseif(name STREQUAL "cuda")
      target_compile_features(trainkern::cuda INTERFACE cuda_std_20)
    endif()
  endif()
endfunction()
