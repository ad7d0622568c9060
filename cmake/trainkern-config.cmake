# find_package(trainkern [COMPONENTS openmp checkpoint mpi cuda precompiled])
#
# Defines trainkern::trainkern and trainkern::<component>. With no component named, it defines all those
# whose dependencies it finds; cuda only if that language is enabled.

cmake_policy(VERSION 3.22...3.31)
include(${CMAKE_CURRENT_LIST_DIR}/trainkern-dependencies.cmake)

trainkern_find_eigen(trainkern_NOT_FOUND_MESSAGE)
if(trainkern_NOT_FOUND_MESSAGE)
  set(trainkern_FOUND FALSE)
  return()
endif()
include(${CMAKE_CURRENT_LIST_DIR}/trainkern-targets.cmake)
trainkern_link_threads(trainkern::trainkern)

if(NOT trainkern_FIND_COMPONENTS)
  set(trainkern_FIND_COMPONENTS openmp checkpoint mpi precompiled)
  if(CMAKE_CUDA_COMPILER_LOADED)
    list(APPEND trainkern_FIND_COMPONENTS cuda)
  endif()
endif()
foreach(trainkern_component IN LISTS trainkern_FIND_COMPONENTS)
  trainkern_find_component(${trainkern_component})
  if(TARGET trainkern::${trainkern_component})
    set(trainkern_${trainkern_component}_FOUND TRUE)
    continue()
  endif()
  set(trainkern_${trainkern_component}_FOUND FALSE)
  if(NOT trainkern_FIND_REQUIRED_${trainkern_component})
    continue()
  endif()
  set(trainkern_FOUND FALSE)
  if(trainkern_${trainkern_component}_NEEDS)
    string(APPEND trainkern_NOT_FOUND_MESSAGE
      "The component ${trainkern_component} needs ${trainkern_${trainkern_component}_NEEDS}, which was not found. ")
  else()
    string(APPEND trainkern_NOT_FOUND_MESSAGE
      "There is no component ${trainkern_component}: there are openmp, checkpoint, mpi, cuda and precompiled. ")
  endif()
endforeach()
