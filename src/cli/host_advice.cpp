#include "cli/host_advice.h"

#include <set>

#include <fmt/format.h>

#include "sys/text.h"

namespace paddock::cli {
namespace {

std::string setting_in(const fs::path& file) {
  return std::string(sys::trim(sys::read_file_if_exists(file).value_or("")));
}

Requirement advice(const char* name, bool met, const char* if_met, std::string otherwise,
                   const char* remedy) {
  return {
      .name = name, .met = met, .finding = met ? if_met : std::move(otherwise), .remedy = met ? "" : remedy};
}

std::set<std::string> open_vulnerabilities(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code absent;
  for (const fs::path& file : fs::directory_iterator(folder, absent)) {
    if (setting_in(file).find("Vulnerable") != std::string::npos) names.insert(file.filename());
  }
  return names;
}

}  // namespace

std::vector<Requirement> check_production_settings(const fs::path& root) {
  const fs::path cpu = root / "sys/devices/system/cpu";
  const auto vulnerabilities = open_vulnerabilities(cpu / "vulnerabilities");
  const std::string timer_period = setting_in(root / "sys/module/kvm/parameters/min_timer_period_us");
  const std::string huge_pages = setting_in(root / "sys/module/kvm/parameters/nx_huge_pages");
  const bool favours_changes = setting_in(root / "proc/mounts").find("favordynmods") != std::string::npos;
  const bool console_is_quiet =
      sys::parse_number<int>(sys::split(setting_in(root / "proc/sys/kernel/printk"), '\t')[0]) <= 4;
  return {
      advice("SMT", setting_in(cpu / "smt/active") != "1", "off",
             "on: sandboxes share cores, and can spy on each other", "boot with nosmt"),
      advice("page merging", setting_in(root / "sys/kernel/mm/ksm/run") != "1", "off",
             "on: a sandbox can tell what is in another's memory", "echo 0 >/sys/kernel/mm/ksm/run"),
      advice("swap", sys::split(setting_in(root / "proc/swaps"), '\n').size() <= 1, "off",
             "on: guests' memory can end up on disk", "swapoff -a, or encrypt the swap"),
      advice("CPU mitigations", vulnerabilities.empty(), "the kernel reports none missing",
             fmt::format("vulnerable to {}", fmt::join(vulnerabilities, ", ")),
             "update the microcode and the kernel, and boot without mitigations=off"),
      advice("guest timer rate", sys::parse_number<int>(timer_period).value_or(200) >= 200, "limited",
             "a guest may ask for a timer interrupt every " + timer_period + " us",
             "set the kvm module's min_timer_period_us to 200 or more"),
      advice("VM start delay", huge_pages.empty() || huge_pages == "never" || favours_changes, "avoided",
             "making a VM can wait for a cgroup lock",
             "mount -o remount,favordynmods /sys/fs/cgroup, or set the kvm module's nx_huge_pages to never"),
      advice("kernel console", console_is_quiet, "quiet", "verbose: a slow console delays each VM's start",
             "boot with quiet loglevel=1"),
  };
}

}  // namespace paddock::cli
