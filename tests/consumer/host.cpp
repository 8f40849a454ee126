// Loads main.cpp as a plugin, runs it, and checks that `dlclose` unloads it: host PLUGIN FIXTURES
#include <dlfcn.h>

#include <cstdio>
#include <stdexcept>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("expected the plugin and the folder of the fixtures");
  for (int round = 0; round < 2; ++round) {
    void* plugin = dlopen(argv[1], RTLD_NOW);
    if (plugin == nullptr) throw std::runtime_error(dlerror());
    const auto run = reinterpret_cast<int (*)(int, char**)>(dlsym(plugin, "run_consumer"));
    if (run == nullptr || run(argc - 1, argv + 1) != 0) throw std::runtime_error("the plugin failed");
    dlclose(plugin);
    if (dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) != nullptr) throw std::runtime_error("the plugin stays after dlclose");
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "host: %s\n", error.what());
  return 1;
}
