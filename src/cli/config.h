#pragma once

#include <string>
#include <string_view>

#include "control/settings.h"
#include "model/sandbox.h"
#include "node/host.h"

namespace paddock::cli {

// Where an installation keeps its things.
struct Paths {
  static Paths from_environment();

  fs::path config_file() const { return home / "config.toml"; }
  fs::path key_file() const { return home / "api_key"; }
  fs::path secrets_key_file() const { return home / "secrets.key"; }
  fs::path snapshots_key_file() const { return home / "snapshots.key"; }
  fs::path machines() const { return home / "machines"; }
  fs::path disk_image() const { return home / "machines.xfs"; }
  fs::path authority_file() const { return home / "egress-ca.pem"; }
  fs::path lock_file() const { return home / "server.lock"; }
  fs::path url_file() const { return home / "server.url"; }

  fs::path home;
  fs::path cache;
  fs::path agent;
};

// config.toml. docs/settings.md describes each setting.
struct Config {
  // `origin` names the text in errors.
  static Config parse(std::string_view text, const std::string& origin);
  static Config load(const Paths& paths);

  std::string engine = "auto";
  std::string listen = "127.0.0.1:8080";
  std::string public_url;  // Empty: clients are on this machine.
  std::string ingress_domain;
  std::optional<bool> allows_public_ports;
  std::optional<fs::path> certificate_file;
  std::optional<fs::path> certificate_key_file;
  control::Settings control;
  node::Settings node;
};

// The key, whatever an editor has put around it.
std::string read_key_file(const fs::path& file);

// Empty if the variable is unset or blank.
std::optional<std::string> environment_variable(const char* name);

}  // namespace paddock::cli
