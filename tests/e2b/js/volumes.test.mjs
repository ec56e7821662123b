import assert from 'node:assert/strict'
import { test } from 'node:test'

import { Sandbox, Volume, VolumeError, VolumePathNotFoundError } from 'e2b'

test('content, from outside and in a sandbox', async () => {
  const volume = await Volume.create('js-volume')
  assert.ok((await Volume.list()).some(({ name }) => name === 'js-volume'))
  await volume.makeDir('/a/b', { force: true })
  const written = await volume.writeFile('/a/b/c d+é', new Blob(['streamed']).stream(), { mode: 0o640 })
  assert.deepEqual([written.name, written.type, written.size, written.mode], ['c d+é', 'file', 8, 0o640])
  assert.ok(written.mtime.getFullYear() > 2000)
  await assert.rejects(
    volume.writeFile(written.path, 'x'),
    (error) => error instanceof VolumeError && /exists/.test(error.message),
  )
  await assert.rejects(volume.readFile('/missing'), VolumePathNotFoundError)
  assert.equal((await volume.updateMetadata('/a', { gid: 7 })).gid, 7)
  await volume.writeFile('/empty', '')
  assert.equal((await volume.readFile('/empty', { format: 'bytes' })).length, 0)

  const sandbox = await Sandbox.create({ volumeMounts: { '/data': volume } })
  await sandbox.commands.run('echo " and more" >>"/data/a/b/c d+é"')
  await sandbox.kill()
  const again = await Volume.connect(volume.volumeId)
  assert.equal(await again.readFile(written.path), 'streamed and more\n')
  assert.deepEqual((await again.list('/a', { depth: 2 })).map(({ path }) => path), ['/a/b', written.path])
  await again.remove('/a')
  assert.equal(await again.exists('/a'), false)
  assert.equal(await Volume.destroy(volume.volumeId), true)
})
