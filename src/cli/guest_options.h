#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// The commands that reach into a guest.
namespace paddock::cli {

struct Shell {
  std::string id;
  std::optional<std::string> cwd;
  std::optional<std::string> user;
  std::vector<std::string> env;
};

struct Copy {
  std::vector<std::string> paths;  // The last is the destination.
  std::optional<std::string> user;
};

struct Forward {
  struct Ports {
    std::uint16_t local = 0;
    std::uint16_t guest = 0;
  };
  std::string id;
  std::vector<Ports> ports;
};

struct PortCommand {
  std::string verb;  // "ls", "open", "close" or "share".
  std::string id;
  int port = 0;
  bool is_public = false;
  std::optional<std::string> expires_in;
  bool json = false;
};

struct Logs {
  std::string id;
  std::vector<std::string> sources;  // All, if it is empty.
  std::size_t most_commands = 100;
  bool follow = false;
  bool json = false;
};

struct Stats {
  std::string id;
  bool follow = false;
  bool json = false;
};

}  // namespace paddock::cli
