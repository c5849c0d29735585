env:
  name: "parts.py:World"
  token: ${oc.env:SHOP_TOKEN}
  size: ${oc.env:SHOP_SIZE}
  key: typed-secret
  headers: {Authorization: "Bearer ${oc.env:SHOP_TOKEN}", X-Build: 0613}
  url: http://127.0.0.1:1/world
method: react
policy: {name: openai, model: 0613, base_url: "http://127.0.0.1:1/v1", api_key_env: SHOP_KEY}
roles: {teacher: {temperature: 1}}
max_steps: ${env.size}
stages:
  collect: {}
  evaluate: {env.token: 'a\${b}'}
