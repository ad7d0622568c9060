# cmake -DLIBRARY=include/trainkern -P layering.cmake: fails on an include that points the wrong way, and on
# an assignment that nvcc would get wrong.
cmake_minimum_required(VERSION 3.22...3.31)

# A folder may include itself and those before it. It includes none of the public headers, which gather the folders.
set(folders core simd matmul rules dropout sparse nn rnn tracking module optim layers checkpoint mpi)

# What needs nvcc, and the only files that may include it.
set(opt_in "cuda[.]hpp=^$" "[a-z]+/cuda/=(^|/)cuda[./]")

# The only part that may include each outside header.
set(outside "nlohmann/=^checkpoint" "omp[.]h=^openmp" "mpi[.]h=^mpi" "[a-z0-9]*intrin[.]h=^simd" "arm_neon[.]h=^simd"
  "(cuda_|cublas|cub/)=/cuda/")

# Fails if `line` includes something that `rules` keep from `file`. Each rule is HEADER=FILES, two regular expressions.
function(check_owners file line prefix rules)
  foreach(rule IN LISTS rules)
    string(REPLACE "=" ";" rule ${rule})
    list(POP_FRONT rule header owners)
    if(line MATCHES "${prefix}${header}" AND NOT file MATCHES "${owners}")
      message(SEND_ERROR "${file} may not have this: ${line}")
    endif()
  endforeach()
endfunction()

file(GLOB_RECURSE files RELATIVE ${LIBRARY} ${LIBRARY}/*)
if(NOT files)
  message(FATAL_ERROR "no files in ${LIBRARY}")
endif()
foreach(file IN LISTS files)
  set(allowed "")
  if(file MATCHES "^([a-z_]+)/")
    list(FIND folders ${CMAKE_MATCH_1} place)
    if(place EQUAL -1)
      message(FATAL_ERROR "${file}: add its folder to ${CMAKE_CURRENT_LIST_FILE}")
    endif()
    math(EXPR count "${place} + 1")
    list(SUBLIST folders 0 ${count} allowed)
  endif()

  file(STRINGS ${LIBRARY}/${file} lines REGEX "^ *# *(include|define TRAINKERN_DETAIL_KERNEL) ")
  foreach(line IN LISTS lines)
    if(line MATCHES "[\"<]trainkern/([a-z_.]+)")
      if(allowed AND NOT CMAKE_MATCH_1 IN_LIST allowed)
        message(SEND_ERROR "${file} may not use ${CMAKE_MATCH_1}, which comes later: ${line}")
      endif()
    elseif(line MATCHES "include \"")
      message(SEND_ERROR "${file}: the path must start with trainkern/: ${line}")
    endif()
    check_owners(${file} "${line}" "trainkern/" "${opt_in}")
    check_owners(${file} "${line}" "<" "${outside}")
  endforeach()

  # In a template, nvcc 13 drops the names from `x = {.b = 1}`, which then sets the first field.
  file(STRINGS ${LIBRARY}/${file} assignments REGEX "^ *[^ .{][^{]* = [{][.]")
  if(assignments)
    message(SEND_ERROR "${file} must name the type that it assigns: ${assignments}")
  endif()
endforeach()
