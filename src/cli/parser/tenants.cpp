#include "cli/parser/parser.h"
#include "sys/error.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

void add_limit(CLI::App& command, LimitOptions& limits, const std::string& flag, const std::string& field,
               const char* help) {
  const bool is_size = field.ends_with("_mib");
  const auto store = [&limits, flag, field, is_size](const std::string& text) {
    const auto value = is_size ? parse_mib(text) : sys::parse_number<std::uint64_t>(text);
    if (!value && text != "none") {
      throw CLI::ValidationError(flag, fmt::format("{} is neither {} nor none", sys::quote(text),
                                                   is_size ? "a size such as 16G" : "a number"));
    }
    limits[field] = value;
  };
  command.add_option_function<std::string>(flag, store, help)->type_name(is_size ? "SIZE|none" : "N|none");
}

void add_limits(CLI::App& command, LimitOptions& limits) {
  add_limit(command, limits, "--sandboxes", "sandboxes", "How many sandboxes it may have, in any state");
  add_limit(command, limits, "--memory", "memory_mib", "The memory of those that run or are paused");
  add_limit(command, limits, "--storage", "storage_mib",
            "Its disks, suspended sandboxes, snapshots and volumes");
  add_limit(command, limits, "--rate", "requests_per_second", "Requests a second");
  add_limit(command, limits, "--requests", "concurrent_requests", "Requests and streams in progress");
  add_limit(command, limits, "--starts", "concurrent_starts", "Sandboxes that start at once; the rest wait");
}

void add_tenant_group(CLI::App& group, Invocation& chosen) {
  const auto [create_app, create] = add_command<TenantCreate>(group, "create", "Create a tenant", chosen);
  create_app.add_option("name", create.name, "Lower-case letters, digits, - and _")->required();
  add_limits(create_app, create.limits);
  create_app.add_flag("--json", create.json, "Print it as JSON");
  create_app.footer(
      "Example:\n  paddock tenant create research --sandboxes 50 --memory 32G --storage 200G\n"
      "  paddock key create alice --tenant research --role admin");

  const auto [list_app, list] = add_command<TenantList>(group, "ls", "List tenants and their limits", chosen);
  list_app.add_flag("--json", list.json, "Print a JSON array");

  const auto [show_app, show] =
      add_command<TenantShow>(group, "show", "Print what a tenant uses, beside its limits", chosen);
  show_app.add_option("name", show.name, "The tenant (your key's)");
  show_app.add_flag("--json", show.json, "Print a JSON object");

  const auto [update_app, update] =
      add_command<TenantUpdate>(group, "update", "Change limits; nothing that exists is ended", chosen);
  update_app.add_option("name", update.name, "The tenant")->required();
  add_limits(update_app, update.limits);
  update_app.add_flag("--json", update.json, "Print it as JSON");
  update_app.footer("Example:\n  paddock tenant update research --memory 64G --sandboxes none");

  const auto [remove_app, remove] =
      add_command<TenantRemove>(group, "rm", "Delete tenants that own nothing, and their keys", chosen);
  remove_app.add_option("names", remove.names, "The tenants")->required();
}

void add_key_group(CLI::App& group, Invocation& chosen) {
  const auto [create_app, create] =
      add_command<KeyCreate>(group, "create", "Make a key, and print it once", chosen);
  create_app.add_option("name", create.name, "Whose it is, for listings and the audit trail")->required();
  create_app.add_option("--role", create.role, "What it may do (member)")
      ->check(CLI::IsMember({"viewer", "member", "admin", "owner"}));
  create_app.add_option("--tenant", create.tenant, "Its tenant (your key's)")->type_name("NAME");
  create_app.add_option("--expires", create.expires_in, "After, say, 12h or 90d (when your key does)")
      ->type_name("DURATION")
      ->check(check_duration);
  create_app.add_flag("--json", create.json, "Print a JSON object");
  create_app.footer(
      "A viewer reads records. A member also runs sandboxes. An admin also manages keys and secrets, and "
      "reads\n"
      "the audit trail. An owner also manages tenants.\n\n"
      "Example:\n  key=$(paddock key create ci --expires 90d)\n  PADDOCK_API_KEY=$key paddock ls");

  const auto [list_app, list] = add_command<KeyList>(group, "ls", "List keys, newest first", chosen);
  list_app.add_option("--tenant", list.tenant, "The tenant (your key's)")->type_name("NAME");
  list_app.add_flag("--json", list.json, "Print a JSON array");

  const auto [revoke_app, revoke] =
      add_command<KeyRevoke>(group, "revoke", "End keys at once, with their open streams", chosen);
  revoke_app.add_option("ids", revoke.ids, "The keys' ids")->required();
}

void add_audit_command(CLI::App& app, Invocation& chosen) {
  const auto [audit_app, audit] =
      add_command<AuditList>(app, "audit", "Print who did what, newest first", chosen);
  audit_app.add_option("--tenant", audit.tenant, "Only this tenant's (all that you may see)")
      ->type_name("NAME");
  audit_app.add_option("--key", audit.key_id, "Only with this key")->type_name("ID");
  audit_app.add_option("--target", audit.target, "Only on this sandbox, snapshot, secret, path or the like");
  audit_app.add_option("--request", audit.request_id, "Only the request with this id")->type_name("ID");
  audit_app.add_option("--since", audit.since, "Only of the last, say, 2h or 7d")
      ->type_name("DURATION")
      ->check(check_duration);
  audit_app.add_flag("--refused", audit.refused, "Only requests that were refused or failed");
  audit_app.add_option("-n,--limit", audit.limit, "At most so many (100)")
      ->type_name("N")
      ->check(CLI::PositiveNumber);
  audit_app.add_flag("--json", audit.json, "Print a JSON array");
  audit_app.footer(
      "Examples:\n  paddock audit --target \"$id\"\n  paddock audit --refused --since 1d -n 1000 --json");
}

}  // namespace

void add_tenant_commands(CLI::App& app, Invocation& chosen) {
  add_tenant_group(add_group(app, "tenant", "Keep teams apart, each within its limits"), chosen);
  add_key_group(add_group(app, "key", "Make, list and revoke API keys"), chosen);
  add_audit_command(app, chosen);
}

}  // namespace paddock::cli
