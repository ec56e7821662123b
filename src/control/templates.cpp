#include "control/templates.h"

#include <ranges>

#include "control/commons.h"
#include "model/limits.h"
#include "store/templates.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::control {
namespace {

constexpr std::size_t kMaxTemplates = 10'000;
constexpr std::size_t kMaxReleases = 1000;  // Of one template, as is the next.
constexpr std::size_t kMaxTags = 1000;
constexpr std::size_t kRememberedBuilds = 1000;  // Beyond that, only each release's last and each tag's own.
constexpr std::size_t kMaxReleaseBytes = std::size_t{32}
                                         << 20;  // Of one tenant's records, which are in memory.

std::size_t record_bytes(const model::Release& release) {
  std::size_t bytes = 1024 + 128 * release.stage.parts.size();
  for (const auto& [name, value] : release.stage.defaults.env) bytes += 128 + name.size() + value.size();
  for (const model::App& app : release.stage.apps)
    bytes += 256 + app.start.size() + app.ready.value_or("").size();
  for (const model::Rule& rule : release.network.rules) bytes += 64 + rule.target.size();
  for (const std::string& host : release.network.passthrough) bytes += 64 + host.size();
  return bytes;
}

Error missing(const char* resource, std::string_view which, std::string_view hint = "") {
  return Error(ErrorKind::not_found, "there is no {} {}{}", resource, sys::quote(which), hint)
      .with("resource", resource);
}

void validate_description(const std::optional<std::string>& description) {
  if (description && description->size() > 4096)
    throw Error(ErrorKind::invalid, "`description` may have at most 4096 bytes").with("field", "description");
}

void require_at_most(std::size_t count, std::size_t most, const char* what) {
  if (count <= most) return;
  throw Error(ErrorKind::quota_exceeded,
              "there may be up to {} {} (`paddock template rm` and `prune` remove some)", most, what)
      .with("quota", what);
}

}  // namespace

void validate_template_name(const std::string& name) {
  if (name.empty() || name.size() > 128 || !sys::is_word(name, "._-") || name != sys::to_lower(name) ||
      !sys::is_word(name.substr(0, 1), "") || sys::is_id(name, "rel_")) {
    throw Error(
        ErrorKind::invalid,
        "a template's name has 1 to 128 lower-case letters, digits, `.`, `_` and `-`, and begins with a "
        "letter or a digit")
        .with("field", "name");
  }
  if (model::built_in_named(name))
    throw Error(ErrorKind::conflict, "the template {} is built in, and cannot be changed", name);
}

void validate_tag(const std::string& tag) {
  if (model::parse_template_ref("any:" + tag)) return;
  throw Error(ErrorKind::invalid,
              "a tag has 1 to 128 letters, digits, `.`, `_` and `-`, and no `.` or `-` first")
      .with("field", "tag");
}

void Templates::Entry::reconcile_builds() {
  std::erase_if(record.builds, [&](const auto& build) { return !releases.contains(build.second); });
  std::map<std::string, std::string> last_builds;  // By release.
  for (const auto& [build, release] : record.builds) last_builds[release] = build;
  // A record from before builds were noted has none.
  for (const auto& [id, release] : releases) {
    if (last_builds.try_emplace(id, "bld_" + id.substr(4)).second) record.builds[last_builds[id]] = id;
  }

  std::erase_if(record.taggings, [&](const auto& each) { return !record.tags.contains(each.first); });
  std::set<std::string> tagged_builds;
  for (const auto& [tag, release] : record.tags) {
    model::Tagging& tagging = record.taggings[tag];
    const auto build = record.builds.find(tagging.build_id);
    if (build == record.builds.end() || build->second != release)
      tagging = {last_builds[release], record.updated_at};
    tagged_builds.insert(tagging.build_id);
  }
  for (auto build = record.builds.begin();
       build != record.builds.end() && record.builds.size() > kRememberedBuilds;) {
    const bool is_needed = tagged_builds.contains(build->first) || last_builds[build->second] == build->first;
    build = is_needed ? std::next(build) : record.builds.erase(build);
  }
}

std::optional<std::string> Templates::Entry::build_tagged(const std::string& tag) const {
  if (const auto found = record.taggings.find(tag); found != record.taggings.end())
    return found->second.build_id;
  const std::string id = "bld_" + sys::to_lower(tag);
  return record.builds.contains(id) ? std::optional(id) : std::nullopt;
}

void Templates::Entry::tag(const std::string& build_id, const std::vector<std::string>& tags) {
  for (const std::string& name : tags) {
    record.tags[name] = record.builds.at(build_id);
    record.taggings[name] = {build_id, sys::now()};
  }
}

Task<> Templates::start() {
  const std::vector<model::Template> records = co_await store::all_templates(commons_.store);
  for (const model::Template& record : records)
    shelves_[record.tenant].templates[record.name].record = record;
  const std::vector<model::Release> releases = co_await store::all_releases(commons_.store);
  for (const model::Release& release : releases) {
    shelves_[release.tenant].templates.at(release.name).releases[release.id] =
        std::make_shared<const model::Release>(release);
  }
  for (auto& [tenant, shelf] : shelves_) {
    for (auto& [name, entry] : shelf.templates) entry.reconcile_builds();
  }
  const std::vector<model::PoolRule> rules = co_await store::all_pool_rules(commons_.store);
  for (const model::PoolRule& rule : rules) shelves_[rule.tenant].pools[rule.id] = rule;
}

const Templates::Shelf& Templates::shelf_of(const std::string& tenant) const {
  static const Shelf kEmpty;
  const auto found = shelves_.find(tenant);
  return found == shelves_.end() ? kEmpty : found->second;
}

const Templates::Entry& Templates::find(const std::string& tenant, const std::string& name) const {
  if (model::built_in_named(name)) validate_template_name(name);
  const auto& templates = shelf_of(tenant).templates;
  const auto found = templates.find(name);
  if (found == templates.end()) throw missing("template", name, " (`paddock template ls` lists them)");
  return found->second;
}

model::TemplateSource Templates::choose(const std::string& tenant, const std::string& reference) const {
  const std::optional<model::TemplateRef> ref = model::parse_template_ref(reference);
  if (!ref) throw missing("template", reference);
  if (const std::optional<std::string> built_in = model::built_in_named(ref->name)) {
    const std::string digest = commons_.node.workshop().digest_of(*built_in).value_or("");
    if (ref->digest.empty() ? ref->tag == "latest" : digest.starts_with(ref->digest)) return {*built_in};
    throw missing("template", reference);
  }
  const Entry& entry = find(tenant, ref->name);
  if (const std::optional<std::string> build = entry.build_tagged(ref->tag)) {
    const ReleasePointer& release = entry.releases.at(entry.record.builds.at(*build));
    return {release->image, release};
  }
  for (const auto& [id, release] : entry.releases) {
    if (!ref->digest.empty() && release->digest.starts_with(ref->digest)) return {release->image, release};
  }
  throw missing(
      "template", reference,
      entry.releases.empty() ? " (it has not been built)" : " (`paddock template ls` lists its tags)");
}

Templates::Entry Templates::new_entry(const std::string& tenant, const std::string& name) const {
  validate_template_name(name);
  require_at_most(shelf_of(tenant).templates.size() + 1, kMaxTemplates, "templates");
  return {.record = {.tenant = tenant, .name = name, .created_at = sys::now()}};
}

Task<> Templates::commit(Entry entry, store::Changes changes) {
  require_at_most(entry.record.tags.size(), kMaxTags, "tags");
  require_at_most(entry.releases.size(), kMaxReleases, "releases");
  const model::Template record = entry.record;
  entry.record.updated_at = sys::now();
  entry.reconcile_builds();
  std::vector<ReleasePointer> removed;
  if (shelf_of(record.tenant).templates.contains(record.name)) {
    for (const auto& [id, release] : find(record.tenant, record.name).releases) {
      if (entry.releases.contains(id)) continue;
      store::remove_release(changes, *release);
      removed.push_back(release);
    }
  }
  store::put_template(changes, entry.record);
  co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  shelves_[record.tenant].templates[record.name] = std::move(entry);
  note_changes(removed);
}

void Templates::note_changes(const std::vector<ReleasePointer>& removed) {
  apply_pools();
  for (const ReleasePointer& release : removed) commons_.node.workshop().forget(release->image);
  if (!removed.empty()) commons_.housekeeping.collect_soon();
}

Task<TemplateStatus> Templates::create(std::string tenant, std::string name,
                                       std::optional<std::string> description) {
  validate_description(description);
  const auto guard = co_await locks_.lock(tenant, after(kLockPatience));
  Entry entry = new_entry(tenant, name);
  if (shelf_of(tenant).templates.contains(name))
    throw Error(ErrorKind::conflict, "there is a template {} already", name).with("reason", "name_taken");
  entry.record.description = std::move(description);
  store::Changes changes;
  co_await sys::shield(commit(std::move(entry), std::move(changes)));
  co_return get(tenant, name);
}

Task<> Templates::create_if_missing(std::string tenant, std::string name) {
  const auto guard = co_await locks_.lock(tenant, after(kLockPatience));
  if (has(tenant, name)) co_return;
  store::Changes changes;
  co_await sys::shield(commit(new_entry(tenant, name), std::move(changes)));
}

bool Templates::has(const std::string& tenant, const std::string& name) const {
  return model::built_in_named(name) || shelf_of(tenant).templates.contains(name);
}

Task<TemplateStatus> Templates::describe(std::string tenant, std::string name,
                                         std::optional<std::string> description) {
  validate_description(description);
  const auto guard = co_await locks_.lock(tenant, after(kLockPatience));
  Entry entry = find(tenant, name);
  entry.record.description = std::move(description);
  store::Changes changes;
  co_await sys::shield(commit(std::move(entry), std::move(changes)));
  co_return get(tenant, name);
}

Task<> Templates::remove(std::string tenant, std::string name) {
  const auto guard = co_await locks_.lock(tenant, after(kLockPatience));
  const Entry entry = find(tenant, name);
  for (const auto& [id, rule] : shelf_of(tenant).pools) {
    if (model::parse_template_ref(rule.template_ref).value().name == name) throw in_pool(rule);
  }
  store::Changes changes;
  store::remove_template(changes, entry.record);
  co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  shelves_[tenant].templates.erase(name);
  const auto releases = entry.releases | std::views::values;
  note_changes({releases.begin(), releases.end()});
}

TemplateStatus Templates::built_in_status(std::string_view name) const {
  TemplateStatus status{.record = {.name = std::string(name)}};
  if (const std::optional<std::string> digest = commons_.node.workshop().digest_of(status.record.name)) {
    status.releases.push_back({.id = status.record.name, .name = status.record.name, .digest = *digest});
    status.record.tags["latest"] = status.record.name;
  }
  return status;
}

TemplateStatus Templates::get(const std::string& tenant, const std::string& name) const {
  if (const std::optional<std::string> built_in = model::built_in_named(name))
    return built_in_status(*built_in);
  const Entry& entry = find(tenant, name);
  TemplateStatus status{entry.record};
  for (const auto& [id, release] : entry.releases) status.releases.push_back(*release);
  std::ranges::reverse(status.releases);
  return status;
}

std::vector<std::string> Templates::names(const std::string& tenant) const {
  const auto keys = shelf_of(tenant).templates | std::views::keys;
  return {keys.begin(), keys.end()};
}

std::vector<TemplateStatus> Templates::list(const std::string& tenant, const std::string& after_name,
                                            std::size_t limit) const {
  std::vector<std::string> all = names(tenant);
  all.insert(all.end(), model::kBuiltInTemplates.begin(), model::kBuiltInTemplates.end());
  std::ranges::sort(all);
  std::vector<TemplateStatus> listed;
  for (const std::string& name : all) {
    if (name > after_name && listed.size() < limit) listed.push_back(get(tenant, name));
  }
  return listed;
}

Templates::ReleasePointer Templates::find_release(const std::string& tenant, const std::string& which) const {
  if (!sys::is_id(which, "rel_")) {
    const model::TemplateSource source = choose(tenant, which);
    if (!source.release) validate_template_name(source.image);
    return source.release;
  }
  for (const auto& [name, entry] : shelf_of(tenant).templates) {
    if (const auto found = entry.releases.find(which); found != entry.releases.end()) return found->second;
  }
  throw missing("release", which);
}

model::Release Templates::release(const std::string& tenant, const std::string& which) const {
  return *find_release(tenant, which);
}

Templates::ReleasePointer Templates::find_release(const std::string& tenant, const std::string& name,
                                                  const std::string& digest) const {
  if (!shelf_of(tenant).templates.contains(name)) return nullptr;
  for (const auto& [id, release] : find(tenant, name).releases) {
    if (release->digest == digest) return release;
  }
  return nullptr;
}

Task<> Templates::publish(model::Release release, const model::Build& build, const Recorder& record) {
  const std::string tenant = release.tenant;
  const auto guard = co_await locks_.lock(tenant, after(kLockPatience));
  const bool exists = shelf_of(tenant).templates.contains(release.name);
  Entry entry = exists ? find(tenant, release.name) : new_entry(tenant, release.name);
  store::Changes changes;
  ReleasePointer published = find_release(tenant, release.name, release.digest);
  if (!published) {
    std::size_t bytes = record_bytes(release);
    for (const auto& [name, other] : shelf_of(tenant).templates) {
      for (const auto& [id, each] : other.releases) bytes += record_bytes(*each);
    }
    require_at_most(bytes, kMaxReleaseBytes, "bytes of releases' records");
    store::add_release(changes, release);
    published = std::make_shared<const model::Release>(std::move(release));
    entry.releases[published->id] = published;
  }
  entry.record.builds[build.id] = published->id;
  entry.tag(build.id, build.tags);
  record(*published, changes);
  co_await sys::shield(commit(std::move(entry), std::move(changes)));
}

Task<> Templates::remove_release(std::string tenant, std::string which) {
  const auto guard = co_await locks_.lock(tenant, after(kLockPatience));
  const ReleasePointer release = find_release(tenant, which);
  if (const model::PoolRule* rule = pool_of(*release)) throw in_pool(*rule);
  Entry entry = find(tenant, release->name);
  entry.releases.erase(release->id);
  std::erase_if(entry.record.tags, [&](const auto& tag) { return tag.second == release->id; });
  store::Changes changes;
  co_await sys::shield(commit(std::move(entry), std::move(changes)));
}

Task<> Templates::set_tag(std::string tenant, std::string which, std::string tag) {
  validate_tag(tag);
  const auto guard = co_await locks_.lock(tenant, after(kLockPatience));
  const ReleasePointer release = find_release(tenant, which);
  Entry entry = find(tenant, release->name);
  entry.record.tags[tag] = release->id;
  store::Changes changes;
  co_await sys::shield(commit(std::move(entry), std::move(changes)));
}

Task<> Templates::remove_tag(std::string tenant, std::string which, std::string tag) {
  const auto guard = co_await locks_.lock(tenant, after(kLockPatience));
  const ReleasePointer release = find_release(tenant, which);
  Entry entry = find(tenant, release->name);
  const auto found = entry.record.tags.find(tag);
  if (found == entry.record.tags.end() || found->second != release->id)
    throw missing("tag", tag, " on that release");
  entry.record.tags.erase(found);
  store::Changes changes;
  co_await sys::shield(commit(std::move(entry), std::move(changes)));
}

Task<std::string> Templates::copy_tag(std::string tenant, std::string name, std::string from,
                                      std::vector<std::string> tags) {
  for (const std::string& tag : tags) validate_tag(tag);
  const auto guard = co_await locks_.lock(tenant, after(kLockPatience));
  Entry entry = find(tenant, name);
  const std::optional<std::string> build = entry.build_tagged(from);
  if (!build) throw missing("tag", from, " on that template");
  entry.tag(*build, tags);
  store::Changes changes;
  co_await sys::shield(commit(std::move(entry), std::move(changes)));
  co_return *build;
}

Task<> Templates::remove_tags(std::string tenant, std::string name, std::vector<std::string> tags) {
  const auto guard = co_await locks_.lock(tenant, after(kLockPatience));
  Entry entry = find(tenant, name);
  for (const std::string& tag : tags) entry.record.tags.erase(tag);
  store::Changes changes;
  co_await sys::shield(commit(std::move(entry), std::move(changes)));
}

Task<std::vector<model::Release>> Templates::prune(std::string tenant, bool dry_run) {
  const auto guard = co_await locks_.lock(tenant, after(kLockPatience));
  std::vector<model::Release> pruned;
  for (const std::string& name : names(tenant)) {
    Entry entry = find(tenant, name);
    const auto tagged = entry.record.tags | std::views::values;
    const std::size_t count = std::erase_if(entry.releases, [&](const auto& each) {
      const bool is_spare = std::ranges::count(tagged, each.first) == 0 && pool_of(*each.second) == nullptr;
      if (is_spare) pruned.push_back(*each.second);
      return is_spare;
    });
    store::Changes changes;
    if (count > 0 && !dry_run) co_await sys::shield(commit(std::move(entry), std::move(changes)));
  }
  if (dry_run) co_return pruned;
  store::Changes changes;
  store::remove_stages(changes, tenant);
  co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  commons_.housekeeping.collect_soon();
  co_return pruned;
}

Task<std::uint64_t> Templates::bytes_of(std::string tenant) const {
  const std::vector<model::Stage> stages = co_await store::stages_of(commons_.store, tenant);
  model::Stage all;
  for (const model::Stage& stage : stages) all.parts.insert(stage.parts.begin(), stage.parts.end());
  for (const auto& [name, entry] : shelf_of(tenant).templates) {
    for (const auto& [id, release] : entry.releases)
      all.parts.insert(release->stage.parts.begin(), release->stage.parts.end());
  }
  co_return all.size_bytes();
}

void Templates::forget_tenant(const std::string& tenant) {
  shelves_.erase(tenant);
  apply_pools();
  commons_.housekeeping.collect_soon();
}

}  // namespace paddock::control
