# The target gpu_programs gathers all that cmake/run-on-gpu needs in the build's folder `programs`. That folder and the
# source tree can be copied to a machine that has only NVIDIA's driver and toolkit.

add_custom_target(gpu_programs)

# trainkern_add_gpu_program(target [library...]): the libraries are imported ones, which go along if they are shared.
function(trainkern_add_gpu_program target)
  set(folder ${PROJECT_BINARY_DIR}/programs)
  set(files $<TARGET_FILE:${target}>)
  foreach(library IN LISTS ARGN)
    get_target_property(type ${library} TYPE)
    if(type STREQUAL "SHARED_LIBRARY")
      list(APPEND files $<TARGET_SONAME_FILE:${library}>)
    endif()
  endforeach()
  add_custom_target(gather_${target}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND ${CMAKE_COMMAND} -E copy_if_different ${files} ${folder})
  add_dependencies(gather_${target} ${target})
  add_dependencies(gpu_programs gather_${target})
endfunction()
