#pragma once

#include <span>

#include <CLI/CLI.hpp>

#include "cli/options.h"

namespace paddock::cli {

// Its options live as long as the parser, and become `chosen` if it is the one named.
template <class Options>
std::pair<CLI::App&, Options&> add_command(CLI::App& parent, const char* name, const char* summary,
                                           Invocation& chosen) {
  const auto options = std::make_shared<Options>();
  return {*parent.add_subcommand(name, summary)->final_callback([options, &chosen] { chosen = *options; }),
          *options};
}

// Only for its subcommands.
CLI::App& add_group(CLI::App& parent, const char* name, const char* summary);

// flags.cpp
// "512M", "1.5G" or "2GiB" as MiB. Units are binary, and a bare number is MiB.
std::optional<std::uint64_t> parse_mib(std::string_view text);
void add_size(CLI::App& command, const std::string& name, std::optional<std::uint64_t>& mib,
              const char* help);
void add_size_options(CLI::App& command, SizeOptions& size);
void add_metadata(CLI::App& command, std::vector<std::string>& metadata, const char* help);
void add_env(CLI::App& command, std::vector<std::string>& env);
void add_network_options(CLI::App& command, NetworkOptions& options);
std::string check_duration(const std::string& text);
void add_idle_options(CLI::App& command, IdleOptions& options);
CLI::Option* add_from_disk(CLI::App& command, bool& from_disk);
void add_sandbox_options(CLI::App& command, SandboxOptions& options);
void add_place_options(CLI::App& command, std::optional<std::string>& cwd, std::optional<std::string>& user);
void add_command_options(CLI::App& command, CommandOptions& options);

// lifecycle.cpp
void add_state_commands(CLI::App& app, Invocation& chosen);
void add_copy_commands(CLI::App& app, Invocation& chosen);
void add_snapshot_commands(CLI::App& group, Invocation& chosen);
void add_disk_commands(CLI::App& app, Invocation& chosen);

// egress.cpp
void add_egress_commands(CLI::App& group, Invocation& chosen);
void add_secret_commands(CLI::App& group, Invocation& chosen);

// guest.cpp
void add_copy_option(CLI::App& command, std::vector<std::string>& copies);
void add_guest_commands(CLI::App& app, Invocation& chosen);

// ports.cpp
void add_port_commands(CLI::App& app, Invocation& chosen);

// completion.cpp
void add_completion_command(CLI::App& app);
// The last word is the one at the cursor.
Complete complete(const CLI::App& app, std::span<const std::string> words);

// mcp.cpp
void add_mcp_command(CLI::App& app, Invocation& chosen);

// examples.cpp
void add_examples(CLI::App& app);

// templates.cpp
void add_template_commands(CLI::App& app, Invocation& chosen);

// tenants.cpp
void add_tenant_commands(CLI::App& app, Invocation& chosen);

// volumes.cpp
void add_volume_commands(CLI::App& app, Invocation& chosen);

}  // namespace paddock::cli
