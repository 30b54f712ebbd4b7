# Joins the report's HTML, style and scripts, and writes them as two C strings, between which the
# data goes. Run as: cmake -DPAGE=directory -DOUTPUT=file.c -P embed-page.cmake
cmake_minimum_required(VERSION 3.18)

file(READ ${PAGE}/page.css STYLE)
foreach(name elements layout viewer sections)
  file(READ ${PAGE}/${name}.js script)
  string(APPEND SCRIPTS "${script}")
endforeach()

function(append_string name text)
  string(CONFIGURE "${text}" text @ONLY)
  string(HEX "${text}" hex)
  string(REGEX REPLACE ".." "\\\\x\\0" escaped "${hex}")
  set(source "${source}const char ${name}[] = \"${escaped}\";\n" PARENT_SCOPE)
endfunction()

file(READ ${PAGE}/page.html page)
string(REGEX MATCH "^(.*)@DATA@(.*)$" page "${page}")
set(end "${CMAKE_MATCH_2}")
append_string(report_page_start "${CMAKE_MATCH_1}")
append_string(report_page_end "${end}")
file(WRITE ${OUTPUT} "${source}")
