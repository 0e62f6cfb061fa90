"""Texts and span types for the tests of model-based detection."""

FLOOD = "Neither side answers for delay caused by flood, war, earthquake or other force majeure."
FLOOD_ZH = "因地震、洪水、战争等不可抗力造成的延误，双方均不负责。"
COPIES = "The parties may sign separate copies of this document in blue ink."
TEXT = f"{COPIES}\n\n{FLOOD}\n\n{FLOOD_ZH}"
EXAMPLE = "No party is responsible for delay caused by force majeure such as war or flood."
SIMILARITY_TYPES = {"act_of_god": {"examples": [EXAMPLE], "reranker": "ranks", "deadline": 300}}
ENTITY_TYPES = {"company": {"labels": ["ORG"], "reranker": "names", "deadline": 300}}
