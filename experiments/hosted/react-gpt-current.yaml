# ReAct on GPT-5.6 Terra.
extends: [react-gpt, model-gpt-current]
