#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

// The command line, parsed. Only options.cpp sees CLI11.
namespace paddock::cli {

struct NetworkOptions {
  std::vector<std::string> allow;
  std::vector<std::string> deny;
  std::vector<std::string> secrets;
  std::optional<std::string> policy_file;
};

struct SandboxOptions {
  std::string template_ref = "base";
  std::optional<std::string> name;
  std::optional<int> cpus;
  std::optional<std::uint64_t> memory_mib;
  std::optional<std::uint64_t> disk_mib;
  std::vector<std::string> env;
  NetworkOptions network;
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

struct EgressLog {
  std::optional<std::string> id;
  bool follow = false;
  bool denied = false;
  bool json = false;
};

struct EgressShow {
  std::string id;
};

struct EgressEdit {
  std::string verb;  // "allow", "deny" or "remove".
  std::string id;
  std::vector<std::string> rules;
};

struct EgressSet {
  std::string id;
  NetworkOptions network;
};

struct EgressProfiles {
  bool json = false;
};

struct EgressSelftest {
  std::vector<std::string> cases;
  bool json = false;
};

struct SecretSet {
  std::string name;
  std::vector<std::string> destinations;
  std::optional<std::string> from_env;
  std::optional<std::string> arn;
};

struct SecretList {
  bool json = false;
};

struct SecretRemove {
  std::vector<std::string> names;
};

struct Env {};
struct Doctor {};

// Help or a usage error has been printed.
struct Exit {
  int code = 0;
};

using Invocation =
    std::variant<Exit, Run, Serve, Create, Exec, List, Inspect, Remove, EgressLog, EgressShow, EgressEdit,
                 EgressSet, EgressProfiles, EgressSelftest, SecretSet, SecretList, SecretRemove, Env, Doctor>;

Invocation parse_arguments(int argc, char** argv);

}  // namespace paddock::cli
