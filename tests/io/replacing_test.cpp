// What stays when a file is replaced, and text files as people save them.
#include <doctest/doctest.h>

#include <gatefold/io/json.hpp>
#include <gatefold/io/text_file.hpp>
#include <string>

#include "support/numbers.hpp"
#include "support/scratch.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

#ifndef _WIN32
TEST_CASE("a file keeps its permissions, and its new contents are never readable by more") {
  const ScratchFolder folder;
  const fs::path file = folder.path() / "note";
  for (const auto mode : {fs::perms{0600}, fs::perms{0640}, fs::perms{0444}, fs::perms{0755}}) {
    save_text("old", file);
    permissions(file, mode);
    detail::AtomicFile replacement(file);
    replacement.write("new");
    CHECK(status(replacement.written()).permissions() == fs::perms{0600});
    replacement.commit();
    CHECK(status(file).permissions() == mode);
    CHECK(load_text(file) == "new");
  }
  std::ofstream(folder.path() / "usual") << "";
  save_text("", folder.path() / "fresh");
  CHECK(status(folder.path() / "fresh").permissions() == status(folder.path() / "usual").permissions());
}

TEST_CASE("a file keeps its owner and group") {
  if (geteuid() != 0) {
    MESSAGE("SKIPPED: only root can give a file away");
    return;
  }
  const ScratchFolder folder;
  const fs::path file = folder.path() / "note";
  save_text("old", file);
  REQUIRE(chown(file.c_str(), 12, 34) == 0);
  save_text("new", file);
  struct stat found{};
  REQUIRE(stat(file.c_str(), &found) == 0);
  CHECK((found.st_uid == 12 && found.st_gid == 34));
}

TEST_CASE("saving through links writes the file at their end, and keeps them") {
  const ScratchFolder folder;
  create_directory(folder.path() / "disk");
  fs::create_symlink("disk/second", folder.path() / "first");
  fs::create_symlink("note", folder.path() / "disk/second");
  for (const char* text : {"there was no file", "there was one"}) {
    save_text(text, folder.path() / "first");
    CHECK(load_text(folder.path() / "disk/note") == text);
    CHECK((is_symlink(folder.path() / "first") && is_symlink(folder.path() / "disk/second")));
  }
  fs::create_symlink("circle", folder.path() / "circle");
  CHECK_REFUSED(FileError, "in a circle", save_text("", folder.path() / "circle"));
#ifdef __linux__
  const int log = open((folder.path() / "disk/note").c_str(), O_WRONLY | O_APPEND);
  CHECK_REFUSED(FileError, "stands for a stream", save_text("", "/dev/fd/" + std::to_string(log)));
  close(log);
#endif
}
#else
TEST_CASE("permissions and links") { MESSAGE("SKIPPED: Windows has neither modes nor ordinary links"); }
#endif

TEST_CASE("UTF-16 is refused by name, in either byte order and with or without a mark") {
  using namespace std::string_literals;
  const ScratchFolder folder;
  const fs::path file = folder.path() / "file.json";
  for (const std::string& bytes : {"\xFF\xFE{\0}\0"s, "\xFE\xFF\0{\0}"s, "{\0}\0"s, "\0{\0}"s}) {
    save_text(bytes, file);
    CHECK_REFUSED(FileError, "file.json: is UTF-16", load_text(file));
    CHECK_REFUSED(FileError, "file.json: is UTF-16", detail::read_json(file));
  }
  save_text("\xEF\xBB\xBFx\0y"s, file);
  CHECK(load_text(file) == "x\0y"s);
}
