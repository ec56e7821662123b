#include "cli/host_advice.h"

#include "support.h"

namespace paddock::test {
namespace {

std::vector<std::string> advice_for(const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  for (const auto& [path, content] : files) {
    fs::create_directories((root.path() / path).parent_path());
    sys::write_file(root.path() / path, content);
  }
  std::vector<std::string> unmet;
  for (const cli::Requirement& setting : cli::check_production_settings(root.path())) {
    if (!setting.met) unmet.push_back(setting.name);
  }
  return unmet;
}

TEST(HostAdvice, NamesEachSettingThatIsWrongAndNoOther) {
  struct Case {
    std::string name, path, good, bad;
  };
  const std::vector<Case> cases{
      {"SMT", "sys/devices/system/cpu/smt/active", "0\n", "1\n"},
      {"page merging", "sys/kernel/mm/ksm/run", "0\n", "1\n"},
      {"swap", "proc/swaps", "Filename\tType\n", "Filename\tType\n/swap\tfile\n"},
      {"CPU mitigations", "sys/devices/system/cpu/vulnerabilities/mds", "Not affected\n",
       "Vulnerable: no microcode\n"},
      {"guest timer rate", "sys/module/kvm/parameters/min_timer_period_us", "200\n", "10\n"},
      {"VM start delay", "sys/module/kvm/parameters/nx_huge_pages", "never\n", "N\n"},
      {"kernel console", "proc/sys/kernel/printk", "4\t4\t1\t7\n", "7\t4\t1\t7\n"},
  };
  for (const auto& c : cases) {
    EXPECT_EQ(advice_for({{c.path, c.good}}), std::vector<std::string>()) << c.name;
    EXPECT_EQ(advice_for({{c.path, c.bad}}), std::vector{c.name});
  }
}

}  // namespace
}  // namespace paddock::test
