"""Tiny pretrained-style speech encoders with random weights, in Hugging Face's directory format."""

import torch
import transformers


def save_whisper(directory):
    """Save a two-layer Whisper model to `directory` and return its encoder in evaluation mode."""
    torch.manual_seed(0)
    config = transformers.WhisperConfig(
        d_model=48,
        encoder_layers=2,
        decoder_layers=1,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=8,
        init_std=0.05,
    )
    model = transformers.WhisperModel(config)
    model.save_pretrained(directory)
    transformers.WhisperFeatureExtractor().save_pretrained(directory)
    return model.encoder.eval()


def save_wav2vec2(directory):
    """Save a two-layer wav2vec 2.0 model to `directory` and return it in evaluation mode."""
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(
        conv_dim=[8] * 7, hidden_size=48, num_hidden_layers=2, num_attention_heads=2, intermediate_size=32
    )
    model = transformers.Wav2Vec2Model(config)
    model.save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return model.eval()
