#include "store/templates.h"

#include "store/select.h"

namespace paddock::store {

Task<std::vector<model::Template>> all_templates(Store& store) {
  return select_all(store.database(), from_body<model::Template>, {"SELECT body FROM templates", {}});
}

Task<std::vector<model::Release>> all_releases(Store& store) {
  return select_all(store.database(), from_body<model::Release>, {"SELECT body FROM releases", {}});
}

Task<std::vector<model::PoolRule>> all_pool_rules(Store& store) {
  return select_all(store.database(), from_body<model::PoolRule>, {"SELECT body FROM pool_rules", {}});
}

void put_template(Changes& changes, const model::Template& record) {
  changes.append(
      {"INSERT INTO templates VALUES ($1, $2, $3) ON CONFLICT (tenant, name) DO UPDATE SET body = $3",
       {record.tenant, record.name, sys::encode(record)}});
}

void remove_template(Changes& changes, const model::Template& record) {
  for (const std::string_view sql : {"DELETE FROM templates WHERE tenant = $1 AND name = $2",
                                     "DELETE FROM releases WHERE tenant = $1 AND name = $2"})
    changes.append({sql, {record.tenant, record.name}});
}

void add_release(Changes& changes, const model::Release& release) {
  changes.append({"INSERT INTO releases VALUES ($1, $2, $3, $4, $5)",
                  {release.id, release.tenant, release.name, sys::encode(model::needs_of(release)),
                   sys::encode(release)}});
}

void remove_release(Changes& changes, const model::Release& release) {
  changes.append({"DELETE FROM releases WHERE id = $1", {release.id}});
}

void put_pool_rule(Changes& changes, const model::PoolRule& rule) {
  changes.append({"INSERT INTO pool_rules VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET body = $3",
                  {rule.id, rule.tenant, sys::encode(rule)}});
}

void remove_pool_rule(Changes& changes, const std::string& id) {
  changes.append({"DELETE FROM pool_rules WHERE id = $1", {id}});
}

void put_build(Changes& changes, const model::Build& build, const std::vector<model::BuildLine>& log) {
  changes.append(
      {"INSERT INTO builds VALUES ($1, $2, $3, $4, $5, $6) "
       "ON CONFLICT (id) DO UPDATE SET completed_at = $4, body = $5, log = $6",
       {build.id, build.tenant, build.name, build.completed_at ? column(*build.completed_at) : Value(),
        sys::encode(build), sys::encode(log)}});
}

Task<std::optional<model::Build>> find_build(Store& store, const std::string& tenant, const std::string& id) {
  return select_one(store.database(), from_body<model::Build>,
                    {"SELECT body FROM builds WHERE tenant = $1 AND id = $2", {tenant, id}});
}

Task<std::optional<std::string>> find_build_log(Store& store, const std::string& tenant,
                                                const std::string& id) {
  return select_one(store.database(), first_text,
                    {"SELECT log FROM builds WHERE tenant = $1 AND id = $2", {tenant, id}});
}

Task<std::vector<model::Build>> list_builds(Store& store, const std::string& tenant,
                                            const std::optional<std::string>& name,
                                            const std::string& before_id, std::int64_t limit) {
  return select_all(store.database(), from_body<model::Build>,
                    {"SELECT body FROM builds WHERE tenant = $1 AND ($2 = '' OR name = $2) "
                     "AND ($3 = '' OR id < $3) ORDER BY id DESC LIMIT $4",
                     {tenant, name.value_or(""), before_id, limit}});
}

Task<std::vector<model::Build>> unfinished_builds(Store& store) {
  return select_all(store.database(), from_body<model::Build>,
                    {"SELECT body FROM builds WHERE completed_at IS NULL", {}});
}

void put_stage(Changes& changes, const std::string& tenant, const std::string& key,
               const model::Stage& stage) {
  changes.append(
      {"INSERT INTO stages VALUES ($1, $2, $3, $4, $5) "
       "ON CONFLICT (tenant, key) DO UPDATE SET used_at = $3, needs = $4, body = $5",
       {tenant, key, column(sys::now()), sys::encode(model::needs_of(tenant, stage)), sys::encode(stage)}});
}

Task<std::optional<model::Stage>> find_stage(Store& store, const std::string& tenant,
                                             const std::string& key) {
  return select_one(store.database(), from_body<model::Stage>,
                    {"SELECT body FROM stages WHERE tenant = $1 AND key = $2", {tenant, key}});
}

Task<std::vector<model::Stage>> stages_of(Store& store, const std::string& tenant) {
  return select_all(store.database(), from_body<model::Stage>,
                    {"SELECT body FROM stages WHERE tenant = $1", {tenant}});
}

void remove_stages(Changes& changes, const std::string& tenant) {
  changes.append({"DELETE FROM stages WHERE tenant = $1", {tenant}});
}

void purge_builds(Changes& changes, Time ended_before, Time stages_used_before) {
  changes.append({"DELETE FROM builds WHERE completed_at < $1", {column(ended_before)}});
  changes.append({"DELETE FROM stages WHERE used_at < $1", {column(stages_used_before)}});
}

}  // namespace paddock::store
