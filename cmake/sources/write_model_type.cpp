// The program behind gatefold_model_type: writes a header that names a checkpoint's type.
#include <exception>
#include <gatefold/io/atomic_file.hpp>
#include <gatefold/models/load.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 4) throw gatefold::InputError("expected a checkpoint, the type's name and the header to write");
  const std::string type = gatefold::model_type(argv[1]);
  gatefold::detail::AtomicFile header(argv[3]);
  header.write(
      gatefold::detail::concat("// Written by gatefold_model_type.\n#pragma once\n\n#include <gatefold/io.hpp>\n\n",
                               "using ", argv[2], " = ", type, ";\n"));
  header.commit();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "gatefold_model_type: " << error.what() << '\n';
  return 1;
}
