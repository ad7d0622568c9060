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

# trainkern_find_component(name [GLOBAL]): defines trainkern::<name> if what it depends on is found.
# Sets trainkern_<name>_NEEDS to the name of that package.
function(trainkern_find_component name)
  if(name STREQUAL "openmp")
    set(package OpenMP COMPONENTS CXX)
    set(dependency OpenMP::OpenMP_CXX)
  elseif(name STREQUAL "checkpoint")
    set(package nlohmann_json 3)
    set(dependency nlohmann_json::nlohmann_json)
  elseif(name STREQUAL "mpi")
    set(package MPI COMPONENTS CXX)
    set(dependency MPI::MPI_CXX)
  else()
    return()
  endif()
  list(GET package 0 package_name)
  set(trainkern_${name}_NEEDS ${package_name} PARENT_SCOPE)

  if(NOT TARGET ${dependency})
    find_package(${package} QUIET)
  endif()
  if(TARGET ${dependency} AND NOT TARGET trainkern::${name})
    add_library(trainkern::${name} INTERFACE IMPORTED ${ARGN})
    target_link_libraries(trainkern::${name} INTERFACE trainkern::trainkern ${dependency})
  endif()
endfunction()
