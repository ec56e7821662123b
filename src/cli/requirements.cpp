#include "cli/requirements.h"

#include <pwd.h>

#include "image/built_in.h"
#include "jail/jail.h"
#include "model/template.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

constexpr std::uint64_t kTemplateSpace = 2 * kGiB;

Requirement program(const char* name, const char* package) {
  return requirement(name, fmt::format("sudo apt-get install {}", package), [name] {
    const auto path = sys::find_program(name);
    if (!path) throw Error(ErrorKind::not_found, "not installed");
    return path->native();
  });
}

Requirement folder(const char* variable, const fs::path& path, std::uint64_t space_needed) {
  return requirement(
      variable, fmt::format("make room there, or set {} to a folder that you can write to", variable), [&] {
        sys::make_private_directory(path);
        if (space_needed > 0) sys::check(::access(path.c_str(), W_OK | X_OK), "write to {}", path.native());
        const std::uint64_t free = fs::space(path).available;
        if (free + 1 < space_needed) {
          throw Error(ErrorKind::no_capacity, "{} has {} MiB free, and needs {}", path.native(), free / kMiB,
                      space_needed / kMiB);
        }
        return fmt::format("{}, {:.1f} GiB free", path.native(), static_cast<double>(free) / kGiB);
      });
}

std::string try_jail() {
  const fs::path true_program = fs::canonical(sys::find_program("true").value());
  jail::Spec spec;
  spec.argv = {true_program};
  spec.mounts = jail::system_libraries();
  spec.mounts.push_back({true_program, true_program, jail::Access::execute});
  spec.pid_file = "/dev/null";
  const sys::ExitStatus status = jail::launch(spec, -1, {}).wait_blocking(10s).value();
  if (!status.success()) throw Error(ErrorKind::internal, "a jailed program {}", status.describe());
  return jail::has_own_uids() ? "works; each VMM gets a uid of its own" : "works; VMMs share your uid";
}

Requirement subordinate_ids() {
  const passwd* account = ::getpwuid(::geteuid());
  const std::string user = account != nullptr ? account->pw_name : std::to_string(::geteuid());
  const std::string remedy = fmt::format(
      "sudo usermod --add-subuids 524288-589823 --add-subgids 524288-589823 {} (any free range will do)",
      user);
  return requirement("subordinate ids", remedy, [&] {
    for (const char* file : {"/etc/subuid", "/etc/subgid"}) {
      const std::string ranges = "\n" + sys::read_file_if_exists(file).value_or("");
      if (ranges.find("\n" + user + ":") == std::string::npos) {
        throw Error(ErrorKind::not_found, "{} has no range for {}, which making the template needs", file,
                    user);
      }
    }
    return "present";
  });
}

bool has_template(const Paths& paths) {
  try {
    return image::find_built_in(paths.cache, model::kBaseTemplate).has_value();
  } catch (const Error&) {
    return false;  // The check of the cache folder says why.
  }
}

}  // namespace

Requirement requirement(std::string name, std::string remedy, const std::function<std::string()>& probe) {
  try {
    std::string finding = probe();
    return {.name = std::move(name), .met = true, .finding = std::move(finding), .remedy = ""};
  } catch (const std::exception& error) {
    return {.name = std::move(name), .met = false, .finding = error.what(), .remedy = std::move(remedy)};
  }
}

std::vector<Requirement> check_requirements(const Paths& paths, bool thorough) {
  const bool needs_template = !has_template(paths);
  std::vector<Requirement> all{
      program("mke2fs", "e2fsprogs"),
      program("nft", "nftables"),
      program("ip", "iproute2"),
      requirement("paddock-guest", "keep it in the same folder as paddock (`./dev build` makes both)",
                  [&] {
                    sys::open_file(paths.agent, O_RDONLY);
                    return paths.agent.native();
                  }),
      requirement("/dev/net/tun", "sudo modprobe tun && sudo chmod 666 /dev/net/tun",
                  [] {
                    sys::open_file("/dev/net/tun", O_RDWR);
                    return "usable";
                  }),
      folder("PADDOCK_HOME", paths.home, 1),
      folder("PADDOCK_CACHE", paths.cache, needs_template ? kTemplateSpace : 0),
  };
  if (thorough || needs_template) {
    all.push_back(
        requirement("jail",
                    "allow user namespaces: sudo sysctl user.max_user_namespaces=65536 "
                    "kernel.unprivileged_userns_clone=1 (on Ubuntu, "
                    "kernel.apparmor_restrict_unprivileged_userns=0); a container must be privileged",
                    try_jail));
  }
  if (needs_template) {
    all.push_back(program("mmdebstrap", "mmdebstrap"));
    if (::geteuid() != 0) {
      all.push_back(program("newuidmap", "uidmap"));
      all.push_back(subordinate_ids());
    }
  }
  return all;
}

void require_usable_host(const Paths& paths) {
  std::string problems;
  for (const auto& [name, met, finding, remedy] : check_requirements(paths, false)) {
    if (!met) problems += fmt::format("\n  {}: {}\n    fix: {}", name, finding, remedy);
  }
  if (!problems.empty())
    throw Error(ErrorKind::failed_precondition, "this machine cannot run sandboxes yet:{}", problems);
}

}  // namespace paddock::cli
