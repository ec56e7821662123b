#include "model/network_rules.h"

#include <libpsl.h>

#include <array>

#include <fmt/ranges.h>

#include "model/limits.h"
#include "model/target.h"
#include "sys/crypto.h"
#include "sys/text.h"

namespace paddock::model {
namespace {

void require_of_policy(bool holds, std::string_view rule) {
  if (!holds) throw Error(ErrorKind::invalid, "{}", rule);
}

// The gateway writes these itself.
bool is_reserved_header(const std::string& name) {
  constexpr std::array kReserved{
      "host",    "content-length", "transfer-encoding", "connection", "keep-alive", "upgrade", "te",
      "trailer", "expect",         "space-credential"};
  return std::ranges::find(kReserved, name) != kReserved.end() || name.starts_with("proxy-") ||
         name.starts_with("x-space-");
}

bool fits_a_header(std::string_view text) {
  return std::ranges::none_of(text, [](unsigned char c) { return (c < ' ' && c != '\t') || c == 0x7f; });
}

void validate_credential(const Credential& credential) {
  require_of_policy(credential.secret.empty() == credential.value.has_value(),
                    "a credential needs either `secret` or `value`");
  require_of_policy(!credential.value || credential.to, "a credential with a `value` needs `to`");
  require_of_policy(
      credential.aws_sigv4 ? !credential.env && !credential.header : credential.env || credential.header,
      "a credential needs `env`, `header` or both, or else `aws_sigv4`");
  if (credential.env && (credential.env->size() > 128 || !is_variable_name(*credential.env)))
    throw Error(ErrorKind::invalid, "{} is not a variable's name", sys::quote(*credential.env));
  if (const auto& header = credential.header) {
    if (header->empty() || header->size() > 128 || !sys::is_word(*header, "-_.") ||
        is_reserved_header(sys::to_lower(*header)))
      throw Error(ErrorKind::invalid, "a credential cannot go in the header {}", sys::quote(*header));
  }
  const std::string& format = credential.format;
  require_of_policy(format.size() <= 2048 && fits_a_header(format) &&
                        format.find("{}") != std::string::npos && format.find("{}") == format.rfind("{}"),
                    R"(a credential's `format` is one line with one "{}", such as "Bearer {}")");
  require_of_policy(credential.header || format == "{}", "a credential's `format` needs `header`");
  if (credential.to) validate_secret_destination(*credential.to);
}

}  // namespace

Profiles built_in_profiles() {
  const auto read_only = [](std::initializer_list<std::string_view> hosts) {
    std::vector<std::string> targets;
    for (const std::string_view host : hosts) targets.push_back(fmt::format("GET,HEAD {}", host));
    return targets;
  };
  // A fetch is a POST. A push goes to git-receive-pack, which stays shut.
  const auto git_host = [&](std::initializer_list<std::string_view> hosts) {
    std::vector<std::string> targets = read_only(hosts);
    targets.push_back(fmt::format("POST {}/*/git-upload-pack", *hosts.begin()));
    return targets;
  };
  // Each `npm install` looks up advisories with a POST.
  std::vector<std::string> npm = read_only({"registry.npmjs.org", "registry.yarnpkg.com"});
  npm.emplace_back("POST registry.npmjs.org/-/npm/v1/security");
  return {
      {"public", {"*"}},
      {"pypi", read_only({"pypi.org", "files.pythonhosted.org"})},
      {"npm", npm},
      {"crates", read_only({"index.crates.io", "static.crates.io"})},
      {"go",
       read_only({"proxy.golang.org", "sum.golang.org", "storage.googleapis.com/proxy-golang-org-prod"})},
      {"maven", read_only({"repo.maven.apache.org", "repo1.maven.org"})},
      {"rubygems", read_only({"rubygems.org", "index.rubygems.org"})},
      {"debian", read_only({"deb.debian.org", "security.debian.org"})},
      {"ubuntu", read_only({"archive.ubuntu.com", "security.ubuntu.com"})},
      {"alpine", read_only({"dl-cdn.alpinelinux.org"})},
      {"github", git_host({"github.com", "codeload.github.com", "raw.githubusercontent.com",
                           "objects.githubusercontent.com", "release-assets.githubusercontent.com"})},
      {"gitlab", git_host({"gitlab.com"})},
      {"bitbucket", git_host({"bitbucket.org"})},
  };
}

std::vector<Rule> expand(const std::vector<Rule>& rules, const Profiles& profiles) {
  std::vector<Rule> expanded;
  for (const Rule& rule : rules) {
    if (!rule.target.starts_with('@')) {
      expanded.push_back(rule);
    } else if (const auto profile = profiles.find(rule.target.substr(1)); profile != profiles.end()) {
      for (const std::string& target : profile->second) expanded.push_back({rule.action, target});
    } else if (rule.action == Action::deny) {
      break;
    }
  }
  return expanded;
}

void validate(const NetworkPolicy& policy, const Profiles& profiles) {
  std::size_t count = policy.passthrough.size();
  for (const Rule& rule : policy.rules) {
    if (!rule.target.starts_with('@')) {
      Target::parse(rule.target);
      ++count;
    } else if (const auto profile = profiles.find(rule.target.substr(1)); profile != profiles.end()) {
      count += profile->second.size();
    } else {
      std::string known;
      for (const auto& [name, targets] : profiles) known += " @" + name;
      throw Error(ErrorKind::invalid, "there is no profile {} (there are:{})", sys::quote(rule.target),
                  known);
    }
    if (count > kMaxRules) break;
  }
  if (count > kMaxRules || policy.credentials.size() > kMaxCredentials) {
    throw Error(ErrorKind::invalid, "a network policy may have at most {} rules and {} credentials",
                kMaxRules, kMaxCredentials);
  }
  for (const std::string& host : policy.passthrough) Target::parse(host);
  std::vector<std::string> destinations;
  for (const Credential& credential : policy.credentials) {
    validate_credential(credential);
    if (credential.to) destinations.push_back(*credential.to);
  }
  if (!destinations.empty()) require_inspected(policy, destinations);
}

void validate_secret_name(std::string_view name) {
  if (name.empty() || name.size() > 128 || !sys::is_word(name, "_-") ||
      sys::to_lower(name).starts_with("sec_")) {
    throw Error(
        ErrorKind::invalid,
        "{} is not a secret's name: that is 1 to 128 letters, digits, _ and -, and does not begin with sec_",
        sys::quote(name));
  }
}

void validate_secret_destination(std::string_view target) {
  const Target parsed = Target::parse(target);
  if (parsed.scheme == Scheme::tcp || parsed.scheme == Scheme::passthrough)
    throw Error(ErrorKind::invalid, "a secret cannot go to {}: the gateway must see the requests",
                sys::quote(target));
  // Anyone can get a name below a public suffix, such as "com" or "github.io".
  const HostPattern& host = parsed.host;
  const bool open_to_all =
      host.kind == HostPattern::Kind::public_internet ||
      (host.kind == HostPattern::Kind::subdomains &&
       ::psl_is_public_suffix2(::psl_builtin(), &host.name[1], PSL_TYPE_ANY | PSL_TYPE_NO_STAR_RULE) != 0);
  if (open_to_all)
    throw Error(ErrorKind::invalid, "a secret cannot go to {}: anyone can own such a host",
                sys::quote(target));
}

void require_inspected(const NetworkPolicy& policy, const std::vector<std::string>& destinations) {
  std::vector<Target> targets;
  targets.reserve(destinations.size());
  for (const std::string& destination : destinations) targets.push_back(Target::parse(destination));
  const auto require_apart = [&](const std::string& text, const Target& hidden, PortRange usual) {
    const PortRange theirs = hidden.ports.value_or(usual);
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const PortRange ours = targets[i].ports.value_or(PortRange{443, 443});
      if (hidden.host.overlaps(targets[i].host) && ours.first <= theirs.last && theirs.first <= ours.last) {
        throw Error(ErrorKind::invalid, "a secret for {} needs its TLS terminated, and {} is passed through",
                    sys::quote(destinations[i]), sys::quote(text));
      }
    }
  };
  for (const std::string& host : policy.passthrough)
    require_apart(host, {.host = Target::parse(host).host}, {});
  for (const Rule& rule : policy.rules) {
    if (rule.action == Action::deny || rule.target.find("://") == std::string::npos) continue;
    const Target target = Target::parse(rule.target);
    if (target.scheme == Scheme::passthrough || target.scheme == Scheme::tcp)
      require_apart(rule.target, target, {443, 443});
  }
}

std::string clean_secret_value(std::string_view value) {
  value = sys::trim(sys::without_byte_order_mark(value));
  // AWS's tools print their JSON on several lines.
  std::string joined(value);
  if (joined.starts_with('{')) std::erase_if(joined, [](char c) { return c == '\r' || c == '\n'; });
  value = joined;
  // A shorter one would be masked wherever it happened to stand in a response.
  if (value.size() < 8 || value.size() > kMaxSecretBytes || !fits_a_header(value) || !sys::is_utf8(value))
    throw Error(ErrorKind::invalid, "a secret's value must be one line of text, of 8 to {} bytes",
                kMaxSecretBytes);
  return joined;
}

std::string placeholder_for(std::string_view variable) {
  return "paddock-placeholder-" + sys::sha256_hex(variable).substr(0, 20);
}

Environment placeholders_of(const NetworkPolicy& policy) {
  Environment env;
  for (const Credential& credential : policy.credentials) {
    if (credential.env) env[*credential.env] = placeholder_for(*credential.env);
    if (!credential.aws_sigv4) continue;
    for (const char* name : {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}) env[name] = placeholder_for(name);
  }
  return env;
}

}  // namespace paddock::model
