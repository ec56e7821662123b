import assert from 'node:assert/strict'
import { mkdtempSync, writeFileSync } from 'node:fs'
import { test } from 'node:test'

import { BuildError, Template } from 'e2b'

test('uploads reach their steps, and a failure names its own', async () => {
  const folder = mkdtempSync('context-')
  writeFileSync(`${folder}/a`, 'zipped, ')
  writeFileSync(`${folder}/b`, 'plain')
  const template = Template({ fileContextPath: folder })
    .fromBaseImage()
    .copy('a', '/tmp/')
    .copy('b', '/tmp/', { gzip: false })
    .runCmd('cat /tmp/a /tmp/b; exit 3')
  const lines = []
  await assert.rejects(
    Template.build(template, 'js-failing', { onBuildLogs: ({ message }) => lines.push(message) }),
    (error) => error instanceof BuildError && /step 3 .* code 3/.test(error.message),
  )
  assert.ok(lines.includes('zipped, plain'), lines.join('\n'))
})

test('a build in the background, and its tags', async () => {
  assert.equal(await Template.exists('js-app'), false)
  const build = await Template.buildInBackground(Template().fromBaseImage().setEnvs({ A: '1' }), 'js-app:v1')
  let status = 'building'
  for (let i = 0; i < 1200 && status === 'building'; i++) {
    await new Promise((resolve) => setTimeout(resolve, 100))
    status = (await Template.getBuildStatus(build)).status
  }
  assert.equal(status, 'ready')
  assert.equal(await Template.exists('js-app'), true)
  assert.equal((await Template.assignTags('js-app:v1', ['default', 'stable'])).buildId, build.buildId)
  await Template.removeTags('js-app', 'v1')
  assert.deepEqual((await Template.getTags(build.templateId)).map(({ tag }) => tag), ['default', 'stable'])
})
