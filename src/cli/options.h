#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cli/guest_options.h"
#include "cli/mcp_options.h"
#include "cli/network_options.h"
#include "cli/template_options.h"
#include "cli/tenant_options.h"
#include "cli/volume_options.h"

// The command line, parsed. Only parser/ sees CLI11.
namespace paddock::cli {

struct IdleOptions {
  std::vector<std::string> stages;  // "ACTION:DURATION", or "never".
  bool no_auto_wake = false;
};

struct SandboxOptions {
  std::string template_ref = "base";
  std::optional<std::string> image;
  std::optional<std::string> name;
  SizeOptions size;
  std::vector<std::string> env;
  NetworkOptions network;
  IdleOptions idle;
  std::vector<std::string> metadata;
  std::vector<std::string> volumes;
  std::vector<std::string> copies;
  std::optional<std::string> snapshot;
  bool from_disk = false;
};

struct CommandOptions {
  std::vector<std::string> argv;
  std::optional<std::string> cwd;
  std::optional<std::string> user;
  std::optional<std::string> timeout;
  std::vector<std::string> env;
  bool wants_terminal = false;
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
  std::vector<std::string> states;
  std::vector<std::string> metadata;
  bool json = false;
};

struct Inspect {
  std::string id;
};

struct Remove {
  std::vector<std::string> ids;
};

struct ChangeState {
  std::string verb;
  std::vector<std::string> ids;
  bool without_memory = false;
};
struct Checkpoint {
  std::string id;
  std::optional<std::string> label;
  bool disk_only = false;
  bool standalone = false;
};
struct Rollback {
  std::string id;
  std::string snapshot;
  bool from_disk = false;
};
struct Fork {
  std::string id;
  int count = 1;
  std::optional<std::string> name;
  std::vector<std::string> env;
  NetworkOptions network;
  bool no_network = false;
  IdleOptions idle;
};
struct Update {
  std::string id;
  std::optional<int> cpus;
  std::optional<std::uint64_t> memory_mib;
  IdleOptions idle;
};
struct SetTimeout {
  std::string id;
  std::string timeout;
};
struct SnapshotSchedule {
  std::string id;
  std::optional<std::string> interval;
  std::optional<int> keep;
  bool with_memory = false;
  bool off = false;
};
struct Events {
  std::string id;
  bool json = false;
};
using ActionCommand =
    std::variant<ChangeState, Checkpoint, Rollback, Fork, Update, SetTimeout, SnapshotSchedule, Events>;

struct SnapshotList {
  std::optional<std::string> sandbox_id;
  bool json = false;
};
struct SnapshotInspect {
  std::string id;
};
struct SnapshotLabel {
  std::string id;
  std::optional<std::string> label;
};
struct SnapshotRemove {
  std::vector<std::string> ids;
};
struct SnapshotExport {
  std::string id;
  std::string file = "-";
  bool without_template = false;
};
struct SnapshotImport {
  std::string file;
  std::optional<std::string> label;
};
struct DiskUsage {
  bool json = false;
};
struct Prune {
  bool dry_run = false;
  bool json = false;
};
using SnapshotCommand = std::variant<SnapshotList, SnapshotInspect, SnapshotLabel, SnapshotRemove,
                                     SnapshotExport, SnapshotImport, DiskUsage, Prune>;

struct SetupXfs {
  std::optional<std::uint64_t> size_mib;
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

// What a shell may offer for the word at its cursor.
struct Complete {
  std::string word;
  std::vector<std::pair<std::string, std::string>> choices;  // Each with its description.
  std::optional<std::string> after_sandbox;                  // If a sandbox's id fits, what follows it.
  bool takes_files = false;
};

struct Env {};
struct Doctor {};

// Help or a usage error has been printed.
struct Exit {
  int code = 0;
};

using Invocation =
    std::variant<Exit, Run, Serve, Create, Exec, List, Inspect, Remove, ActionCommand, SnapshotCommand,
                 SetupXfs, EgressLog, EgressShow, EgressEdit, EgressSet, EgressProfiles, EgressSelftest,
                 SecretSet, SecretList, SecretRemove, TemplateCommand, TenantCommand, VolumeCommand, Shell,
                 Copy, Forward, PortCommand, Logs, Stats, Complete, Mcp, Env, Doctor>;

Invocation parse_arguments(int argc, char** argv);

}  // namespace paddock::cli
