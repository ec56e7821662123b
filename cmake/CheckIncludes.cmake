# Fails if one of FILES includes a project header from outside the folders that match ALLOWED.
foreach(file IN LISTS FILES)
  file(STRINGS "${file}" includes REGEX "^#include \"")
  list(FILTER includes EXCLUDE REGEX "^#include \"(${ALLOWED})/")
  if(includes)
    message(FATAL_ERROR "${file} reaches outside the folders that it may use: ${includes}")
  endif()
endforeach()
