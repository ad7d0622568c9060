# Installs the headers, a CMake package and a pkg-config file. None holds an absolute path, or needs a build.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/trainkern)

install(DIRECTORY include/trainkern TYPE INCLUDE)
install(FILES CHANGELOG.md LICENSE README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/trainkern)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/trainkern)

install(TARGETS trainkern EXPORT trainkern-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT trainkern-targets NAMESPACE trainkern:: DESTINATION ${package_dir})
# In a folder of its own, where find_package cannot take the build tree for a package.
set(generated ${PROJECT_BINARY_DIR}/package)
write_basic_package_version_file(${generated}/trainkern-config-version.cmake
  COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
install(FILES cmake/trainkern-config.cmake cmake/trainkern-dependencies.cmake cmake/precompiled.cpp
  ${generated}/trainkern-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/trainkern.pc.in ${generated}/trainkern.pc @ONLY)
install(FILES ${generated}/trainkern.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_SKIP_INSTALL_ALL_DEPENDENCY ON)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME trainkern-${PROJECT_VERSION})
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES /[.]git/ ^${PROJECT_SOURCE_DIR}/build/ _cache/ /__pycache__/)
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
