# Lies under every experiment and every `evoh eval`.
env: alfworld
method: bpe
policy: scripted
