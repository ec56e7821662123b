#pragma once

#include <cstdint>
#include <variant>

#include "cli/network_options.h"

namespace paddock::cli {

struct SizeOptions {
  std::optional<int> cpus;
  std::optional<std::uint64_t> memory_mib;
  std::optional<std::uint64_t> disk_mib;
};

struct TemplateImport {
  std::string source;
  std::optional<std::string> name;
  SizeOptions size;
  bool force = false;
  bool verifies_tls = true;  // But for a registry that the user's registries.conf exempts.
};

struct TemplateBuild {
  std::string folder;
  std::string name;
  std::optional<std::string> dockerfile;
  std::optional<std::string> recipe;
  std::vector<std::string> arguments;
  std::optional<std::string> target;
  std::vector<std::string> tags;
  std::optional<std::string> start;
  std::optional<std::string> ready;
  NetworkOptions network;
  SizeOptions size;
  bool force = false;
  bool detach = false;
};

struct TemplatePrepare {
  std::string name;
  SizeOptions size;
};

struct TemplateList {
  bool json = false;
};

struct TemplateInspect {
  std::string reference;
};

struct TemplateTag {
  std::string reference;
  std::string tag;
};

struct TemplateUntag {
  std::vector<std::string> references;
};

struct TemplateRemove {
  std::vector<std::string> references;
};

struct TemplatePrune {
  bool dry_run = false;
  bool json = false;
};

struct BuildList {
  std::optional<std::string> name;
  bool json = false;
};

struct BuildLogs {
  std::string job;
};

struct BuildCancel {
  std::vector<std::string> jobs;
};

struct PoolList {
  bool json = false;
};

struct PoolSet {
  std::string reference;
  std::optional<int> least;
  std::optional<int> most;
  SizeOptions size;
};

struct PoolRemove {
  std::vector<std::string> pools;
};

using TemplateCommand =
    std::variant<TemplateImport, TemplateBuild, TemplatePrepare, TemplateList, TemplateInspect, TemplateTag,
                 TemplateUntag, TemplateRemove, TemplatePrune, BuildList, BuildLogs, BuildCancel, PoolList,
                 PoolSet, PoolRemove>;

}  // namespace paddock::cli
