// test_network.py provides the mock hosts, and checks what they received.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { ALL_TRAFFIC, Sandbox, Secret } from 'e2b'

test('rules, secrets, workload tokens and a proxy', async (t) => {
  const secret = await Secret.create('from-js', 'first value', { metadata: { by: 'js' } })
  assert.deepEqual((await Secret.getInfo(secret.secretId)).metadata, { by: 'js' })
  const sandbox = await Sandbox.create({
    iam: { tokens: { cloud: Secret.iamToken({ audience: 'sts.example.com', tokenType: 'JWT-SVID' }) } },
    network: {
      allowOut: ({ rules }) => [...rules.keys()],
      denyOut: [ALL_TRAFFIC],
      rules: {
        'a.test': [{ transform: { headers: { 'X-Key': Secret.fill('from-js') } } }],
        'sts.test': [{ transform: ({ iam }) => ({ headers: { Authorization: `Bearer ${iam.tokens.cloud}` } }) }],
      },
    },
  })
  t.after(() => sandbox.kill())
  const curl = async (url) => (await sandbox.commands.run(`curl -s ${url}; true`)).stdout

  assert.equal(await curl('https://a.test http://b.test'), 'hello from a.test')
  assert.equal(JSON.parse(await curl('https://sts.test')).claims.sandbox_id, sandbox.sandboxId)
  assert.equal((await Secret.update('from-js', 'second value')).version, 2)
  assert.equal(await curl('https://a.test'), 'hello from a.test')
  const { network } = await sandbox.getInfo()
  assert.deepEqual([network.allowOut, network.denyOut], [['a.test', 'sts.test'], [ALL_TRAFFIC]])

  await assert.rejects(sandbox.updateNetwork({ allowOut: ['b.test'] }), /must hold 0.0.0.0\/0/)
  await sandbox.updateNetwork({
    egressProxy: { address: 'proxy.test:1081', username: 'me', password: 'p@ss', tls: true },
  })
  assert.equal(await curl('http://b.test'), 'hello from b.test')
  assert.equal((await sandbox.getInfo()).network.egressProxy.password, undefined)
  assert.deepEqual([await Secret.destroy('from-js'), await Secret.exists('from-js')], [true, false])
})
