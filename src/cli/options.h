#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

// The command line, parsed. Only options.cpp sees CLI11.
namespace paddock::cli {

struct SandboxOptions {
  std::string template_ref = "base";
  std::optional<std::string> name;
  std::optional<int> cpus;
  std::optional<std::uint64_t> memory_mib;
  std::optional<std::uint64_t> disk_mib;
  std::vector<std::string> env;
};

struct CommandOptions {
  std::vector<std::string> argv;
  std::optional<std::string> cwd;
  std::optional<std::string> user;
  std::optional<std::string> timeout;
  std::vector<std::string> env;
};

struct Run {
  SandboxOptions sandbox;
  CommandOptions command;
};

struct Serve {
  std::optional<std::string> listen;
};

struct Create {
  SandboxOptions sandbox;
};

struct Exec {
  std::string id;
  CommandOptions command;
};

struct List {
  bool json = false;
};

struct Inspect {
  std::string id;
};

struct Remove {
  std::vector<std::string> ids;
};

struct Env {};
struct Doctor {};

// Help or a usage error has been printed.
struct Exit {
  int code = 0;
};

using Invocation = std::variant<Exit, Run, Serve, Create, Exec, List, Inspect, Remove, Env, Doctor>;

Invocation parse_arguments(int argc, char** argv);

}  // namespace paddock::cli
