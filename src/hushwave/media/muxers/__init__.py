"""The writers of output containers.

FFmpeg's muxers rebuild a file from the parts that its demuxers understand. The other muxers here
copy the input's own structures and replace only the audio, so that unknown parts survive.
"""
