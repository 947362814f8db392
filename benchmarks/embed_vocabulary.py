"""Write the embeddings of the built-in vocabulary that the package ships. Only new prompts are computed."""

import json

import torch

from ratherthan.concepts.names import DEFAULT_MODEL
from ratherthan.concepts.naming.encoder import SHIPPED, Encoder, read_embeddings, write_embeddings
from ratherthan.concepts.naming.vocabulary import built_in_prompts


def main():
    encoder = Encoder(DEFAULT_MODEL, torch.device("cpu"))
    known, lists = read_embeddings(SHIPPED, encoder.fingerprint), built_in_prompts()
    known |= encoder.embed([some for some in lists if json.dumps(some) not in known])
    write_embeddings(SHIPPED, encoder.fingerprint, {key: known[key] for key in map(json.dumps, lists)})


if __name__ == "__main__":
    main()
